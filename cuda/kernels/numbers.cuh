// Conversions between stored and summed types, and the scalar maths of the cells.
#pragma once

#include <cmath>

#include "kernel_table.h"
#include "platform/primitives.cuh"

namespace fastrnn::cuda {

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
    return to_bfloat16(value);
  } else {
    return value;
  }
}

// The value, by way of an addition that the assembler cannot remove. So whatever makes the value,
// such as a load, has ended here, and the value has a register of its own.
template <class T>
FASTRNN_DEVICE T settled(T value) {
  return pinned(value + 0);
}

// A long sum that keeps what its additions round off. Most GPUs are slow in float64.
template <class T>
struct CompensatedSum {
  T sum, lost;

  FASTRNN_DEVICE void add(T term) {
    const T before = sum;
    sum += term;
    lost += (before - sum) + term;
  }
  FASTRNN_DEVICE double total() const { return isfinite(sum) ? double{sum} + lost : sum; }
};

// For results that are stored as S. Nothing branches, so that the gates of a unit overlap.
template <class S>
struct ScalarMath {
  using Value = Sum<S>;

  // In float32, within 3 units in the last place.
  static FASTRNN_DEVICE Value tanh(Value x) {
    if constexpr (std::is_same_v<S, double>) {
      return std::tanh(x);
    } else if constexpr (sizeof(S) == 2) {
      return approximate_tanh(x);
    } else {
      const float far =
          fmaf(-2, approximate_reciprocal(1 + approximate_exp2(2 * kLog2E * fabsf(x))), 1);
      // That cancels near zero. This is a minimax fit of the relative error.
      const float square = x * x;
      const float series =
          ((0.016437436f * square - 0.052671738f) * square + 0.13320725f) * square - 0.33332947f;
      return fabsf(x) < 0.55f ? x + x * (series * square) : copysignf(far, x);
    }
  }

  // In float32, within 4 units in the last place for an x that is off by one.
  static FASTRNN_DEVICE Value sigmoid(Value x) {
    if constexpr (std::is_same_v<S, double>) {
      return 1 / (1 + std::exp(-x));
    } else {
      return approximate_reciprocal(1 + approximate_exp2(-kLog2E * x));
    }
  }

  static FASTRNN_DEVICE Value relu(Value x) { return x < 0 ? 0 : x; }  // NaN stays NaN.
  static FASTRNN_DEVICE Value relu_gradient(Value h, Value dh) { return h <= 0 ? 0 : dh; }

 private:
  static constexpr float kLog2E = 1.44269504f;
};

}  // namespace fastrnn::cuda
