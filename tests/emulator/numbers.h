// The 16-bit formats. Conversions have no branches, so that a loop over lanes is vectorised.
#pragma once

#include <cmath>
#include <cstdint>

namespace emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

template <class To, class From>
To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

// Each format is kept in the low 16 bits of a word. `narrow` rounds to nearest, and ties to even.
struct Float16 {
  static constexpr u32 kRebias = (127 - 15) << 23;

  static float widen(u32 bits) {
    const s32 size = bits & 0x7fff;
    const u32 subnormal = bit_cast<u32>(static_cast<float>(size) * 0x1p-24f);
    const u32 normal = (size << 13) + (size >= 0x7c00 ? 2 * kRebias : kRebias);
    return bit_cast<float>((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
  }

  static u32 narrow(float value) {
    const float size = std::fabs(value);
    const u32 bits = bit_cast<u32>(size);
    const u32 subnormal = bit_cast<u32>(size + 0.5f) - bit_cast<u32>(0.5f);  // In units of 2^-24.
    const u32 normal = (bits - kRebias + 0xfff + (bits >> 13 & 1)) >> 13;
    const u32 rounded = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : 0x7c00;
    return value != value ? 0x7fff : rounded | (bit_cast<u32>(value) >> 16 & 0x8000);
  }
};

struct BFloat16 {
  static float widen(u32 bits) { return bit_cast<float>(bits << 16); }

  static u32 narrow(float value) {
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// The bits of a float32 that TF32 keeps.
constexpr u32 kTensorFloatBits = ~0u << 13;

}  // namespace emulator
