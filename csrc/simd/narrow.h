// Work across lanes, done on 16-byte vectors: every instruction set shuffles those cheaply.
#pragma once

#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
using Narrow = typename VectorOf<T, 16>::Type;

template <class T>
constexpr Index kNarrowLanes = 16 / sizeof(T);

FASTRNN_INLINE void transpose(Narrow<double> (&rows)[2]) {
  const auto a = rows[0], b = rows[1];
  rows[0] = Narrow<double>{a[0], b[0]};
  rows[1] = Narrow<double>{a[1], b[1]};
}

FASTRNN_INLINE void transpose(Narrow<float> (&rows)[4]) {
  using Row = Narrow<float>;
#ifdef __clang__
  const auto low = [](Row a, Row b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Row a, Row b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
#else
  const auto low = [](Row a, Row b) { return __builtin_shuffle(a, b, Narrow<int>{0, 4, 1, 5}); };
  const auto high = [](Row a, Row b) { return __builtin_shuffle(a, b, Narrow<int>{2, 6, 3, 7}); };
#endif
  const Row a = low(rows[0], rows[2]), b = low(rows[1], rows[3]);
  const Row c = high(rows[0], rows[2]), d = high(rows[1], rows[3]);
  rows[0] = low(a, b);
  rows[1] = high(a, b);
  rows[2] = low(c, d);
  rows[3] = high(c, d);
}

// Adds the halves of a vector until it is narrow.
template <class T, class V>
FASTRNN_INLINE Narrow<T> fold(V whole) {
  if constexpr (sizeof(V) == 16) {
    return whole;
  } else {
    typename VectorOf<T, sizeof(V) / 2>::Type halves[2];
    std::memcpy(halves, &whole, sizeof(V));
    return fold<T>(halves[0] + halves[1]);
  }
}

// Lane i of the result is the sum of the lanes of vectors[i].
template <class T>
FASTRNN_INLINE Narrow<T> sum_each(const Vec<T>* vectors) {
  Narrow<T> rows[kNarrowLanes<T>];
  FASTRNN_UNROLL
  for (Index i = 0; i < kNarrowLanes<T>; ++i) rows[i] = fold<T>(vectors[i]);
  transpose(rows);
  if constexpr (kNarrowLanes<T> == 4) return (rows[0] + rows[1]) + (rows[2] + rows[3]);
  return rows[0] + rows[1];
}

}  // namespace fastrnn::FASTRNN_ISA
