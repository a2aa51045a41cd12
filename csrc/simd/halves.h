// Conversions between float32 and the bits of float16, which NumPy does one number at a time.
// F16C does eight at once. The portable loops have no branches, so that compilers vectorise them.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <bit>
#include <cstdint>

#include "core/views.h"

namespace fastrnn::FASTRNN_ISA {
namespace detail {

constexpr int kDroppedBits = 13;  // Of the fraction.
constexpr std::int32_t kRebias = (127 - 15) << 23;
constexpr std::int32_t kHalfInfinity = 0x7c00, kSmallestNormalHalf = 0x400, kHalfSign = 0x8000;

// As a condition, it would let the compiler move arithmetic into a branch.
inline std::int32_t choose(bool first, std::int32_t a, std::int32_t b) {
  return (a & -std::int32_t{first}) | (b & ~-std::int32_t{first});
}

}  // namespace detail

inline void widen_halves(const std::uint16_t* from, float* to, Index count) {
  using namespace detail;
  Index i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(
        to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + i))));
#endif
  for (; i < count; ++i) {
    const std::int32_t size = from[i] & ~kHalfSign;
    const std::int32_t normal =
        (size << kDroppedBits) + choose(size >= kHalfInfinity, 2 * kRebias, kRebias);
    const auto tiny = std::bit_cast<std::int32_t>(size * 0x1p-24f);
    const std::uint32_t sign = from[i] & kHalfSign;
    to[i] = std::bit_cast<float>(choose(size < kSmallestNormalHalf, tiny, normal) | sign << 16);
  }
}

// Rounds to nearest, and ties to even.
inline void narrow_to_halves(const float* from, std::uint16_t* to, Index count) {
  using namespace detail;
  constexpr std::int32_t kInfinity = 0x7f800000, kHalfNan = 0x7e00;
  Index i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#endif
  for (; i < count; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(from[i]);
    const std::int32_t size = bits & 0x7fffffff, is_odd = size >> kDroppedBits & 1;
    const std::int32_t normal =
        (size - kRebias + (1 << (kDroppedBits - 1)) - 1 + is_odd) >> kDroppedBits;
    // Just above a half, float32's last place is worth as much as that of a subnormal float16.
    const std::int32_t tiny = std::bit_cast<std::int32_t>(std::bit_cast<float>(size) + 0.5f) -
                              std::bit_cast<std::int32_t>(0.5f);
    const std::int32_t finite = choose(normal < kSmallestNormalHalf, tiny, normal);
    const std::int32_t large = choose(size > kInfinity, kHalfNan, kHalfInfinity);
    to[i] = choose(normal < kHalfInfinity, finite, large) | (bits >> 16 & kHalfSign);
  }
}

}  // namespace fastrnn::FASTRNN_ISA
