// How values of any size enter tensor cores, which multiply float16: scaled by a power of two into
// its range and, for float32, split into a high and a low part.
#pragma once

#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

// A power of two that takes a magnitude, given as its bits, to just under 2^15.
struct Scale {
  FASTRNN_DEVICE explicit Scale(std::uint32_t magnitude) {
    const std::uint32_t exponent = magnitude >> 23 < 15 ? 15 : magnitude >> 23;
    up = from_bits((268 - exponent) << 23);
    down = from_bits((exponent - 14) << 23);
  }

  float up, down;
};

// Bits order magnitudes as numbers do, with NaN on top.
FASTRNN_DEVICE std::uint32_t larger_magnitude(std::uint32_t bits, std::uint32_t other) {
  return (other & 0x7fffffff) > bits ? other & 0x7fffffff : bits;
}

// Part 0 is the value in float16, and part 1 what that leaves out.
FASTRNN_DEVICE std::uint32_t half_part(float value, int part) {
  const Half high = to_half(value);
  return part == 0 ? high.bits : to_half(value - from_half(high)).bits;
}

}  // namespace fastrnn::cuda
