// The vector type of the instruction set being compiled, on GCC and Clang vector extensions.
//
// Everything that depends on it lives in namespace fastrnn::FASTRNN_ISA, so that the linker cannot
// mix up the copies of an inline function made for different instruction sets.
#pragma once

#include <cstdint>
#include <cstring>

#include "runtime/isa.h"
#include "views.h"

#define FASTRNN_INLINE inline __attribute__((always_inline))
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

template <class T, class V>
FASTRNN_INLINE void store(T* to, V value) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V)>::Unaligned*>(to) = value;
}

// Copies fewer than 2 * kBytes bytes as two overlapping moves. This beats a call to memcpy, and
// AMD's masked stores.
template <std::size_t kBytes, class T>
FASTRNN_INLINE void copy_short(T* to, const T* from, Index count) {
  constexpr Index kCount = kBytes / sizeof(T);
  if constexpr (kCount > 0) {
    if (count < kCount) return copy_short<kBytes / 2>(to, from, count);
    std::memcpy(to, from, kBytes);
    if constexpr (kCount > 1) std::memcpy(to + count - kCount, from + count - kCount, kBytes);
  }
}

// Touches exactly `count` elements on both sides.
template <class T>
FASTRNN_INLINE void copy(T* to, const T* from, Index count) {
  if (count < kLanes<T>) return copy_short<kVectorBytes / 2>(to, from, count);
  const Index last = count - kLanes<T>;
  for (Index i = 0; i < last; i += kLanes<T>) store(to + i, load(from + i));
  store(to + last, load(from + last));
}

}  // namespace fastrnn::FASTRNN_ISA
