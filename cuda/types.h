// The element types that the GPU stores.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/array.h"

namespace fastrnn::cuda {

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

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
