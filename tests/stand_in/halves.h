// float16 in software, since not every compiler has it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "types.h"

namespace fastrnn::cuda {

inline std::uint32_t to_bits(float value) {
  std::uint32_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

inline float from_bits(std::uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

inline float from_half(Half half) {
  const int exponent = half.bits >> 10 & 31, fraction = half.bits & 1023;
  const float finite =
      (fraction + (exponent ? 1024 : 0)) * from_bits((std::max(exponent, 1) + 102) << 23);
  const float magnitude = exponent < 31 ? finite : fraction ? NAN : INFINITY;
  return half.bits >> 15 ? -magnitude : magnitude;
}

inline Half to_half(float value) {
  const float magnitude = std::abs(value);
  int bits = std::isnan(value) ? 0x7fff : 0x7c00;
  if (magnitude < 65520) {
    const int exponent = std::max(std::ilogb(magnitude), -14);
    bits = (exponent + 14) * 1024 +
           static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  }
  return {static_cast<std::uint16_t>(bits | std::signbit(value) << 15)};
}

}  // namespace fastrnn::cuda
