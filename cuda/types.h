// The element types that the GPU stores, and the wider ones in which it sums.
#pragma once

#include <cstdint>
#include <type_traits>

#include "views.h"

namespace fastrnn::cuda {

enum class Type { float32, float64, float16, bfloat16 };

constexpr int bytes_of(Type type) {
  return type == Type::float64 ? 8 : type == Type::float32 ? 4 : 2;
}

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

// The type of sums and states.
template <class S>
using Sum = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
constexpr Type kTypeOf = std::is_same_v<S, float>    ? Type::float32
                         : std::is_same_v<S, double> ? Type::float64
                         : std::is_same_v<S, Half>   ? Type::float16
                                                     : Type::bfloat16;

// Adjacent values that move in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T values[kCount];
};

using Quad = Pack<std::uint32_t, 4>;

}  // namespace fastrnn::cuda
