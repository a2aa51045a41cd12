// A bulk product: one that covers all steps at once, before or after a level's recurrences.
#pragma once

#include "core/views.h"

namespace fastrnn::cuda::bulk {

// Which factor lies transposed in memory.
enum class Transposed {
  b,        // Input sums: x * w_ih'.
  neither,  // The input's gradient: dsums * w_ih.
  a,        // A weight's gradient: dsums' * x.
};

// a[height, depth] * b[depth, width]
template <class S>
struct Term {
  Matrix<const S> a, b;
  int depth = 0;
};

constexpr int kTerms = 2;  // The second is for the other direction's share of an input's gradient.

template <class S>
struct Product {
  S* result;  // [height, width]
  int height, width;
  Transposed transposed;
  Term<S> terms[kTerms];

  Index size() const { return Index{height} * width; }
  // Such a sum is deep and has few results, and nothing reads them before the call ends. So it may
  // be cut into pieces, to be added later.
  bool sums_over_rows() const { return transposed == Transposed::a; }
};

// A level has at most four weight gradients for each direction, and the gradient of its input.
constexpr int kMostProducts = 9;

}  // namespace fastrnn::cuda::bulk
