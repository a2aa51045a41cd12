// The vector type of the instruction set being compiled, on GCC and Clang vector extensions.
//
// Everything that depends on it lives in namespace fastrnn::FASTRNN_ISA, so that the linker cannot
// mix up the copies of an inline function made for different instruction sets.
#pragma once

#include <cstdint>
#include <utility>

#include "core/views.h"
#include "runtime/isa.h"

#define FASTRNN_INLINE inline __attribute__((always_inline))
#define FASTRNN_INLINE_LAMBDA __attribute__((always_inline))
#define FASTRNN_UNROLL _Pragma("GCC unroll 32")

namespace fastrnn::FASTRNN_ISA {

constexpr int kVectorBytes = vector_bytes(Isa::FASTRNN_ISA);
constexpr int kRegisters = vector_registers(Isa::FASTRNN_ISA);

template <class T, int kBytes = kVectorBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
  typedef T Unaligned __attribute__((vector_size(kBytes), aligned(alignof(T))));
};

template <class T>
using Vec = typename VectorOf<T>::Type;

// The same lanes as unsigned integers.
template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

template <class T>
constexpr Index kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr Index kLineElements = kCacheLine / sizeof(T);

template <class T>
FASTRNN_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};  // Unlike adding zero, this is exact for -0 and so compiles to nothing.
}

template <int kBytes = kVectorBytes, class T>
FASTRNN_INLINE typename VectorOf<T, kBytes>::Type load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kBytes>::Unaligned*>(from);
}

// Lane i is from[i * stride].
template <class T>
FASTRNN_INLINE Vec<T> load_strided(const T* from, Index stride) {
  return [=]<std::size_t... kLane>(std::index_sequence<kLane...>) FASTRNN_INLINE_LAMBDA {
    return Vec<T>{from[Index{kLane} * stride]...};
  }(std::make_index_sequence<kLanes<T>>());
}

// For a vector with several uses, which GCC would load again for each. That halves the speed of a
// product whose loads straddle cache lines.
template <class V>
FASTRNN_INLINE V in_register(V value) {
#if defined(__AVX512F__)
  asm("" : "+v"(value));
#elif defined(__x86_64__)
  if constexpr (sizeof(V) < 64) asm("" : "+x"(value));  // An emulated vector fits no register.
#endif
  return value;
}

// 0, 1, 2 and so on.
template <class T, Index kCount = kLanes<T>>
FASTRNN_INLINE auto lane_numbers() {
  typename VectorOf<T, kCount * sizeof(T)>::Type numbers;
  for (Index i = 0; i < kCount; ++i) numbers[i] = i;
  return numbers;
}

template <class T, class V>
FASTRNN_INLINE void store(T* to, V value) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V)>::Unaligned*>(to) = value;
}

// Calls `body` with a function that copies exactly `count` elements, so that a loop over rows
// chooses its method once. The last move overlaps the one before, which beats a call to memcpy on
// short rows, and AMD's masked stores.
template <class T, int kBytes = kVectorBytes, class Body>
FASTRNN_INLINE void with_copier(Index count, Body body) {
  constexpr Index kMove = kBytes / sizeof(T);
  if (count >= kMove) {
    body([last = count - kMove](T* to, const T* from) {
      if constexpr (kBytes == kVectorBytes) {
        for (Index i = 0; i < last; i += kMove) store(to + i, load(from + i));
      } else if constexpr (kMove > 1) {
        store(to, load<kBytes>(from));
      }
      store(to + last, load<kBytes>(from + last));
    });
  } else if constexpr (kMove > 1) {
    with_copier<T, kBytes / 2>(count, body);
  }
}

}  // namespace fastrnn::FASTRNN_ISA
