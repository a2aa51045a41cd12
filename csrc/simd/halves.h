// Loads and stores that convert between float32 and the half types. For the engines' own types they
// are the plain ones, so that code which reads the caller's arrays is written once.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/stored.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// For `load`, `store` and `with_copier`, which move the bits as they are.
template <Type kType, int kBytes>
struct VectorOf<HalfBits<kType>, kBytes> : VectorOf<std::uint16_t, kBytes> {};

namespace detail {

// A vector's worth of a half type, as it lies in memory and with a lane for each element.
using PackedHalves = VectorOf<std::uint16_t, kVectorBytes / 2>::Type;
using HalfLanes = Vec<std::int32_t>;

constexpr int kDroppedBits = 13;  // Of a float32's fraction, in a float16.
constexpr std::int32_t kRebias = (127 - 15) << 23;
constexpr std::int32_t kHalfInfinity = 0x7c00, kSmallestNormalHalf = 0x400, kHalfSign = 0x8000;

// GCC would convert half a vector at a time. The unmasked AVX-512 forms set off a false warning.
FASTRNN_INLINE Bits<float> spread(PackedHalves halves) {
#if defined(__AVX512F__)
  return Bits<float>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves)));
#elif defined(__AVX2__) && !FASTRNN_EMULATED
  return Bits<float>(_mm256_cvtepu16_epi32(__m128i(halves)));
#else
  return __builtin_convertvector(halves, Bits<float>);
#endif
}

FASTRNN_INLINE Vec<float> from_float16(PackedHalves halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
#elif defined(__AVX2__) && !FASTRNN_EMULATED
  return _mm256_cvtph_ps(__m128i(halves));
#else
  const auto size = HalfLanes(spread(halves)) & ~kHalfSign;
  const HalfLanes normal = (size << kDroppedBits) + kRebias + ((size >= kHalfInfinity) & kRebias);
  const auto tiny = HalfLanes(__builtin_convertvector(size, Vec<float>) * 0x1p-24f);
  return Vec<float>(Bits<float>(size < kSmallestNormalHalf ? tiny : normal) |
                    (spread(halves) & kHalfSign) << 16);
#endif
}

FASTRNN_INLINE PackedHalves to_float16(Vec<float> values) {
#if defined(__AVX512F__)
  return PackedHalves(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__) && !FASTRNN_EMULATED
  return PackedHalves(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  constexpr std::int32_t kInfinity = 0x7f800000, kHalfNanBit = 0x200;
  const HalfLanes bits = HalfLanes(values), size = bits & 0x7fffffff;
  const HalfLanes is_odd = size >> kDroppedBits & 1;
  const HalfLanes normal =
      (size - kRebias + ((1 << (kDroppedBits - 1)) - 1) + is_odd) >> kDroppedBits;
  // Just above a half, float32's last place is worth as much as that of a subnormal float16.
  const HalfLanes tiny = HalfLanes(Vec<float>(size) + 0.5f) - HalfLanes(broadcast(0.5f));
  const HalfLanes finite = normal < kSmallestNormalHalf ? tiny : normal;
  const HalfLanes large = kHalfInfinity | ((size > kInfinity) & kHalfNanBit);
  return __builtin_convertvector(
      (normal < kHalfInfinity ? finite : large) | (bits >> 16 & kHalfSign), PackedHalves);
#endif
}

}  // namespace detail

// All rounding is to nearest, and ties to even. This leaves each result in its lane's low bits.
FASTRNN_INLINE Bits<float> to_bfloat16(Vec<float> values) {
  const auto bits = Bits<float>(values);
  return values == values ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : Bits<float>{} + 0x7fc0;
}

template <class T>
FASTRNN_INLINE Vec<T> load_widened(const T* from)
  requires std::is_floating_point_v<T>
{
  return load(from);
}

template <Type kType>
FASTRNN_INLINE Vec<float> load_widened(const HalfBits<kType>* from) {
  const auto halves = load<kVectorBytes / 2>(from);
  if constexpr (kType == Type::float16) return detail::from_float16(halves);
  return Vec<float>(detail::spread(halves) << 16);
}

template <class T>
FASTRNN_INLINE void store_narrowed(T* to, Vec<T> values)
  requires std::is_floating_point_v<T>
{
  store(to, values);
}

template <Type kType>
FASTRNN_INLINE void store_narrowed(HalfBits<kType>* to, Vec<float> values) {
  const auto halves = kType == Type::float16
                          ? detail::to_float16(values)
                          : __builtin_convertvector(to_bfloat16(values), detail::PackedHalves);
  store(to, halves);
}

// Reads and writes exactly `count` elements.
template <class To, class From>
FASTRNN_INLINE void convert(To* to, const From* from, Index count) {
  constexpr Index kStep = kLanes<float>;
  const auto copy = [=]<class T>(T* target, const T* source) FASTRNN_INLINE_LAMBDA {
    with_copier<T>(count, [=](auto move) { move(target, source); });
  };
  if constexpr (std::is_same_v<To, From>) {
    copy(to, from);
  } else if (count >= kStep) {
    for (Index i = 0; i < count - kStep; i += kStep) store_narrowed(to + i, load_widened(from + i));
    store_narrowed(to + count - kStep, load_widened(from + count - kStep));
  } else {
    From given[kStep] = {};
    To converted[kStep];
    copy(given, from);
    store_narrowed(converted, load_widened(given));
    copy(to, converted);
  }
}

template <class T, class From>
void convert(T* to, StoredPointer<From> from, Index count) {
  from.visit([&](const auto* elements) { convert(to, elements, count); });
}

template <class T>
void convert(StoredPointer<T> to, const T* from, Index count) {
  to.visit([&](auto* elements) { convert(elements, from, count); });
}

}  // namespace fastrnn::FASTRNN_ISA
