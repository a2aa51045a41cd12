// Conversions between stored and summed types, and the scalar maths of the cells.
#pragma once

#include <cmath>

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

constexpr int kWarp = 32;

FASTRNN_DEVICE float widen(float value) { return value; }
FASTRNN_DEVICE double widen(double value) { return value; }
FASTRNN_DEVICE float widen(Half value) { return from_half(value); }
FASTRNN_DEVICE float widen(BFloat16 value) { return from_bits(std::uint32_t{value.bits} << 16); }

// Rounds to the nearest, and ties to even.
template <class S>
FASTRNN_DEVICE S narrow(Sum<S> value) {
  if constexpr (std::is_same_v<S, Half>) {
    return to_half(value);
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    const std::uint32_t bits = to_bits(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return {static_cast<std::uint16_t>(value == value ? rounded >> 16 : 0x7fff)};
  } else {
    return value;
  }
}

FASTRNN_DEVICE double reciprocal(double value) { return 1 / value; }

// The library's functions are within 2 units in the last place. The hardware's tanh is not.
template <class T>
struct ScalarMath {
  using Value = T;

  static FASTRNN_DEVICE T tanh(T x) { return std::tanh(x); }
  static FASTRNN_DEVICE T sigmoid(T x) { return reciprocal(1 + std::exp(-x)); }
  static FASTRNN_DEVICE T relu(T x) { return x < 0 ? 0 : x; }  // NaN stays NaN.
  static FASTRNN_DEVICE T relu_gradient(T h, T dh) { return h <= 0 ? 0 : dh; }
};

}  // namespace fastrnn::cuda
