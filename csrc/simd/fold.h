// Sums across the lanes of vectors.
#pragma once

#include <cstring>
#include <utility>

#include "simd/transpose.h"

namespace fastrnn::FASTRNN_ISA {

// Adds the halves of a vector until it has kBytes.
template <class T, int kBytes, class V>
FASTRNN_INLINE typename VectorOf<T, kBytes>::Type fold(V whole) {
  if constexpr (sizeof(V) == kBytes) {
    return whole;
  } else {
    typename VectorOf<T, sizeof(V) / 2>::Type halves[2];
    std::memcpy(halves, &whole, sizeof(V));
    return fold<T, kBytes>(halves[0] + halves[1]);
  }
}

// Lane i of the result is lane `source(i)` of a and b side by side. Lanes have 32 bits.
template <class V, class Source>
FASTRNN_INLINE V shuffle(V a, V b, Source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) FASTRNN_INLINE_LAMBDA {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
#else
    return __builtin_shuffle(a, b, Vec<int>{Source{}(kLane)...});
#endif
  }(std::make_integer_sequence<int, kLanes<int>>());
}

// Combines all the lanes, and leaves the result in each.
template <class V, class Combine, int kDistance = kLanes<int> / 2>
FASTRNN_INLINE V across_lanes(V vector, Combine combine) {
  const V others = shuffle(vector, vector, [](int lane) { return lane ^ kDistance; });
  if constexpr (kDistance == 1) {
    return combine(vector, others);
  } else {
    return across_lanes<V, Combine, kDistance / 2>(combine(vector, others), combine);
  }
}

// Lane i of the result is the sum of the lanes of vectors[i].
template <class T>
FASTRNN_INLINE Narrow<T> sum_each(const Vec<T>* vectors) {
  const auto row = [&](int i) FASTRNN_INLINE_LAMBDA { return fold<T, 16 * kSquares>(vectors[i]); };
  const auto merge = [](auto a, auto b) FASTRNN_INLINE_LAMBDA {
    return interleave<0>(a, b) + interleave<1>(a, b);
  };
  if constexpr (kNarrowLanes<T> == 2) {
    return fold<T, 16>(merge(row(0), row(1)));
  } else {
    return fold<T, 16>(merge(merge(row(0), row(2)), merge(row(1), row(3))));
  }
}

}  // namespace fastrnn::FASTRNN_ISA
