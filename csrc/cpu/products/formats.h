// The number formats of a product, as policies of the register tile.
//
// The tile sees only words. A word of the right operand holds kTerms consecutive terms of one
// column, and meets kParts words of the left operand. A policy also says how values become words.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "cpu/plan/format.h"
#include "simd/dot_products.h"
#include "simd/fold.h"
#include "simd/halves.h"

namespace fastrnn::FASTRNN_ISA {

// Every term is a value of the sums' own type.
template <class T>
struct Exact {
  using Word = T;
  using Sums = Vec<T>;
  static constexpr Index kParts = 1;
  // Longer sums are done in pieces, which bounds rounding error and the panels' cache footprint.
  static constexpr Index kDeepest = 512;

  static FASTRNN_INLINE Vec<T> part_of(Vec<T> words, Index) { return words; }
  static FASTRNN_INLINE void add(Sums& sums, Vec<T> a, Vec<T> b) { sums += a * b; }
  FASTRNN_INLINE Vec<T> value_of(Sums sums, Index, Index) const { return sums; }
  Exact from(Index, Index) const { return {}; }
};

namespace detail {

// Calls `body(k, values)` for each vector of a row, with zeros for whatever lies past its end.
template <class Body>
FASTRNN_INLINE void for_each_vector(const float* row, Index depth, Body body) {
  Index k = 0;
#pragma GCC unroll 2
  for (; k + kLanes<float> <= depth; k += kLanes<float>) body(k, load(row + k));
  if (k < depth) body(k, lane_numbers<float>() < float(depth - k) ? load(row + k) : Vec<float>{});
}

// Stores the low bits of each lane as term k and those after it.
template <class Term>
FASTRNN_INLINE void store_terms(Word* row, Index k, Words lanes) {
  using Shorts = typename VectorOf<std::uint16_t, kVectorBytes / 2>::Type;
  using Terms = typename VectorOf<Term, kLanes<Word> * sizeof(Term)>::Type;
  // In one conversion, GCC would move the bytes one by one.
  const Terms terms = __builtin_convertvector(__builtin_convertvector(lanes, Shorts), Terms);
  std::memcpy(reinterpret_cast<Term*>(row) + k, &terms, sizeof(terms));
}

}  // namespace detail

struct BFloat16 {
  using Word = FASTRNN_ISA::Word;
  using Sums = Vec<float>;
  static constexpr Index kTerms = 2, kParts = 1, kDeepest = 512, kScaleWords = 0;

  static FASTRNN_INLINE Words part_of(Words words, Index) { return words; }
  static FASTRNN_INLINE void add(Sums& sums, Words a, Words b) {
    sums = add_bfloat16_products(sums, a, b);
  }
  FASTRNN_INLINE Vec<float> value_of(Sums sums, Index, Index) const { return sums; }
  BFloat16 from(Index, Index) const { return {}; }

  static BFloat16 of(Matrix<const Word>, const float*) { return {}; }

  static FASTRNN_INLINE void round_row(Word* to, const float* row, Index depth, Word*) {
    detail::for_each_vector(row, depth, [&](Index k, Vec<float> values) {
      detail::store_terms<std::uint16_t>(to, k, to_bfloat16(values));
    });
  }

  static FASTRNN_INLINE Words join(const Vec<float> (&terms)[kTerms], Vec<float>) {
    return to_bfloat16(terms[0]) | to_bfloat16(terms[1]) << 16;
  }
  static float term_of(Word word, Index term, float) {
    return std::bit_cast<float>(word >> 16 * term << 16);
  }
};

// Each row of the left operand and each column of the right is scaled by itself to at most 127.
//
// Without byte products the terms are widened to 16 bits, since AVX2's own would saturate. Two
// bytes are then read as one number, 256 u + v, and once more as u alone. The left operand has b
// for the first reading and a - 256 b for the second, so the sum is a u + b v.
template <bool kWidens>
struct Int8 {
  using Word = FASTRNN_ISA::Word;
  using Sums = Words;
  static constexpr Index kTerms = 4, kParts = kWidens ? 2 : 1;
  static constexpr Index kDeepest = kDeepestInt8 / kTerms;  // Integer sums are never in pieces.
  static constexpr Index kScaleWords = 2;  // A row's scale, and what the offset adds to its sums.

  Matrix<const Word> row_scales;
  const float* column_scales;

  static FASTRNN_INLINE Words part_of(Words words, Index part) {
    return reinterpret_cast<Words>(reinterpret_cast<Vec<std::int16_t>>(words) >> 8 * part);
  }
  static FASTRNN_INLINE void add(Sums& sums, Words a, Words b) {
    sums = kWidens ? add_int16_products(sums, a, b) : add_int8_products(sums, a, b);
  }
  FASTRNN_INLINE Vec<float> value_of(Sums sums, Index row, Index column) const {
    const auto whole = reinterpret_cast<Integers>(sums - row_scales[row][1]);
    return __builtin_convertvector(whole, Vec<float>) * load(column_scales + column) *
           std::bit_cast<float>(row_scales[row][0]);
  }
  Int8 from(Index row, Index column) const {
    return {row_scales.from(row), column_scales + column};
  }

  static Int8 of(Matrix<const Word> rows, const float* columns) { return {rows, columns}; }

  static FASTRNN_INLINE void round_row(Word* to, const float* row, Index depth, Word* scales) {
    Vec<float> sizes{};
    detail::for_each_vector(row, depth,
                            [&](Index, Vec<float> values) { sizes = larger_size(sizes, values); });
    const float size = across_lanes(sizes, larger_size)[0];
    // A NaN or an infinity makes the scale NaN, and with it this row's sums alone.
    const float bounded = std::max(size, kSmallestSize), inverse = 2 * kLargest / bounded;
    Words total{};
    detail::for_each_vector(row, depth, [&](Index k, Vec<float> values) {
      const Words terms = nearest(values * inverse);
      total += terms;
      if constexpr (kWidens) {
        const Words lower = shuffle(terms, Words{}, [](int i) { return i & 2 ? i - 2 : kZero; });
        detail::store_terms<std::uint16_t>(to, k, terms - (lower << 8));
      } else {
        detail::store_terms<std::uint8_t>(to, k, terms);
      }
    });
    Words offsets;
    for (int i = 0; i < kLanes<Word>; ++i) offsets[i] = offset_of(i % kTerms);
    scales[0] = std::bit_cast<Word>(bounded * (1 / kLargest) + size * 0);
    scales[1] = across_lanes(total * offsets, [](Words a, Words b) { return a + b; })[0];
  }

  // The larger of a size and of a value's size, or NaN if either is.
  static FASTRNN_INLINE Vec<float> larger_size(Vec<float> size, Vec<float> value) {
    const auto a = reinterpret_cast<Integers>(size);
    const auto b = reinterpret_cast<Integers>(value) & 0x7fffffff;
    return reinterpret_cast<Vec<float>>(a > b ? a : b);
  }

  // It has so few bits that its multiples are exact, and rounding those again changes nothing.
  static float column_scale(float size) {
    const float scale = std::max(size, kSmallestSize) / kLargest;
    return std::isfinite(size) ? std::bit_cast<float>((std::bit_cast<Word>(scale) + 0xff) & ~0xff)
                               : NAN;
  }

  static FASTRNN_INLINE Words join(const Vec<float> (&terms)[kTerms], Vec<float> scales) {
    Words words{};
    for (Index term = 0; term < kTerms; ++term)
      words |= ((nearest(terms[term] / scales * 2) + offset_of(term)) & 0xff) << place_of(term);
    return words;
  }
  static float term_of(Word word, Index term, float scale) {
    return std::int8_t((word >> place_of(term)) - offset_of(term)) * scale;
  }

 private:
  using Integers = Vec<std::int32_t>;
  static constexpr int kZero = kLanes<Word>;
  static constexpr float kLargest = 127, kSmallestSize = 1e-30;

  // What makes a weight unsigned, where it has to be.
  static constexpr Word offset_of(Index term) { return kWidens ? 128 * (term < 2) : kByteOffset; }

  // Widened, the first two terms are the lower bytes of their pairs.
  static constexpr int place_of(Index term) {
    return 8 * (kWidens ? term % 2 * 2 + term / 2 : term);
  }

  // From twice the values. No addition can fuse with their product, so every processor agrees.
  static FASTRNN_INLINE Words nearest(Vec<float> twice) {
    const Integers halves = __builtin_convertvector(twice, Integers);
    return reinterpret_cast<Words>((halves - (halves > 0)) >> 1);
  }
};

}  // namespace fastrnn::FASTRNN_ISA
