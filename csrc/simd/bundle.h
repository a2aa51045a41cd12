// Several vectors that act as one value.
//
// An activation is a long chain of dependent instructions, and a processor looks too few
// instructions ahead to overlap such chains by itself. A bundle's chains alternate in the program.
#pragma once

#include <type_traits>
#include <utility>

#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

template <class V, int kCount>
struct Bundle {
  V parts[kCount];

  template <class Part>
  static FASTRNN_INLINE Bundle of(Part part) {
    return of(part, std::make_integer_sequence<int, kCount>());
  }

 private:
  template <class Part, int... kIndices>
  static FASTRNN_INLINE Bundle of(Part part, std::integer_sequence<int, kIndices...>) {
    return {{part(kIndices)...}};
  }
};

// Applies `f` to each part.
template <class V, int kCount, class F>
FASTRNN_INLINE Bundle<V, kCount> map(const Bundle<V, kCount>& a, F f) {
  return Bundle<V, kCount>::of([&](int i) FASTRNN_INLINE_LAMBDA { return f(a.parts[i]); });
}

template <class V, int kCount, class F>
FASTRNN_INLINE Bundle<V, kCount> map(const Bundle<V, kCount>& a, const Bundle<V, kCount>& b, F f) {
  return Bundle<V, kCount>::of([&](int i)
                                   FASTRNN_INLINE_LAMBDA { return f(a.parts[i], b.parts[i]); });
}

#define FASTRNN_BUNDLE_OPERATOR(op)                                                               \
  template <class V, int kCount>                                                                  \
  FASTRNN_INLINE auto operator op(const Bundle<V, kCount>& a, const Bundle<V, kCount>& b) {       \
    return map(a, b, [](V x, V y) FASTRNN_INLINE_LAMBDA { return x op y; });                      \
  }                                                                                               \
  template <class V, int kCount>                                                                  \
  FASTRNN_INLINE auto operator op(const Bundle<V, kCount>& a, std::decay_t<decltype(V{}[0])> b) { \
    return map(a, [b](V x) FASTRNN_INLINE_LAMBDA { return x op b; });                             \
  }                                                                                               \
  template <class V, int kCount>                                                                  \
  FASTRNN_INLINE auto operator op(std::decay_t<decltype(V{}[0])> a, const Bundle<V, kCount>& b) { \
    return map(b, [a](V y) FASTRNN_INLINE_LAMBDA { return a op y; });                             \
  }

FASTRNN_BUNDLE_OPERATOR(+)
FASTRNN_BUNDLE_OPERATOR(-)
FASTRNN_BUNDLE_OPERATOR(*)
FASTRNN_BUNDLE_OPERATOR(/)

#undef FASTRNN_BUNDLE_OPERATOR

}  // namespace fastrnn::FASTRNN_ISA
