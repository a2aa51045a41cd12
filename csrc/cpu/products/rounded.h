// Products in a narrow format, of operands that come as float32.
#pragma once

#include "cpu/products/product.h"

namespace fastrnn::FASTRNN_ISA {

// Calls `body` with the policy of a narrow format.
template <class Body>
FASTRNN_INLINE void with_policy(Format format, Body body) {
  if (format == Format::widened_int8) return body(Int8<true>{});
  if constexpr (may_have(Isa::FASTRNN_ISA, Format::int8)) {
    if (format == Format::int8) return body(Int8<false>{});
  }
  if constexpr (may_have(Isa::FASTRNN_ISA, Format::bfloat16)) body(BFloat16{});
}

// The words that a thread needs for the rounded operands of a block of rows.
inline Index room_for_rounding(Index rows, Index width) {
  return checked_size(rows + 8, spread_stride<Word>(width + kLanes<Word>));
}

// Joins every kTerms rows of some columns into one row of words. Rows past `depth` count as zero.
template <class Policy>
FASTRNN_INLINE void join_rows(Matrix<Word> to, Matrix<const float> from, Index depth, Index columns,
                              Vec<float> scales = Vec<float>{}) {
  for (Index k = 0; k < depth; k += Policy::kTerms) {
    for (Index column = 0; column < columns; column += kLanes<float>) {
      Vec<float> terms[Policy::kTerms];
      for (Index i = 0; i < Policy::kTerms; ++i)
        terms[i] = k + i < depth ? load(from[k + i] + column) : Vec<float>{};
      store(to[k / Policy::kTerms] + column, Policy::join(terms, scales));
    }
  }
}

// A right operand that is rounded and packed once, for many left ones.
class RoundedMatrix {
 public:
  RoundedMatrix() = default;
  RoundedMatrix(Arena& arena, Format format, Index depth, Index columns)
      : format_(format),
        depth_(depth),
        panels_(take_panels<Word>(arena, ceil_div(depth, terms_of(format)), columns)),
        scales_(arena.take<float>(round_up(columns, kLanes<float>))) {}

  explicit operator bool() const { return format_ != Format::exact; }

  // Fills the panel that starts at `column`. `read(piece, k, count)` packs some of it as float32.
  template <class Read>
  void pack_panel(Index column, Read read) const {
    constexpr Index kPiece = 256;
    float piece[kPiece * kLanes<float>];
    const auto for_each_piece = [&](auto body) {
      for (Index k = 0; k < depth_; k += kPiece) {
        read(Panels<float>{piece, 0}, k, std::min(kPiece, depth_ - k));
        body(k, std::min(kPiece, depth_ - k));
      }
    };
    with_policy(format_, [&]<class Policy>(Policy) {
      Vec<float> scales{};
      if constexpr (Policy::kScaleWords > 0) {
        for_each_piece([&](Index, Index count) {
          for (Index k = 0; k < count; ++k)
            scales = Policy::larger_size(scales, load(piece + k * kLanes<float>));
        });
        for (Index i = 0; i < kLanes<float>; ++i) scales[i] = Policy::column_scale(scales[i]);
      }
      store(scales_ + column, scales);
      for_each_piece([&](Index k, Index count) {
        join_rows<Policy>({panels_.at(k / Policy::kTerms, column), kLanes<Word>},
                          {piece, kLanes<float>}, count, kLanes<float>, scales);
      });
    });
  }

  // The rounded values of one column.
  void unpack(Index column, float* to) const {
    with_policy(format_, [&]<class Policy>(Policy) {
      for (Index k = 0; k < depth_; ++k) {
        const Word word = panels_.at(k / Policy::kTerms, column)[column % kLanes<Word>];
        to[k] = Policy::term_of(word, k % Policy::kTerms, scales_[column]);
      }
    });
  }

  // The left operand is rounded once, for all the ranges of columns that `spans.for_each` gives.
  // Its rows are read in whole vectors.
  template <class Spans>
  [[gnu::noinline]] void apply(const Product<float>& p, const Spans& spans) const {
    with_policy(format_, [&]<class Policy>(Policy) {
      const Index depth = ceil_div(depth_, Policy::kTerms);
      const Index words = round_up(depth_, kLanes<float>) / Policy::kTerms * Policy::kParts;
      const Matrix<Word> a{p.room, spread_stride<Word>(words + Policy::kScaleWords)};
      for (Index row = 0; row < p.rows; ++row)
        Policy::round_row(a[row], p.a[row], depth_, a[row] + words);
      Product<float, Policy> rounded = p.in(Policy::of(a.from(0, words), scales_), a, depth);
      spans.for_each(p.right_to_left, [&](Range span) {
        rounded.columns = span;
        multiply(rounded, panels_);
      });
    });
  }

 private:
  Format format_ = Format::exact;
  Index depth_ = 0;
  Panels<Word> panels_;
  float* scales_ = nullptr;
};

// Does `multiply<Left::transposed>` in bfloat16 if the product has room for that and would gain.
// Columns start at 0, and the left operand can be read in whole vectors.
template <class T, class Right>
bool multiplies_in_bfloat16(const Product<T>& p, Right b) {
  if constexpr (may_have(Isa::FASTRNN_ISA, Format::bfloat16) &&
                std::is_same_v<Right, Panels<float>>) {
    const Index shorter_side = std::min(p.rows, p.columns.size());
    if (!p.room || format_for(Format::bfloat16, p.depth, shorter_side) == Format::exact)
      return false;
    const Index depth = ceil_div(p.depth, BFloat16::kTerms);
    const Matrix<Word> a{p.room, spread_stride<Word>(p.rows)};
    const Panels<Word> panels{a[depth], spread_stride<Word>(depth * kLanes<Word>)};
    join_rows<BFloat16>(a, p.a, p.depth, p.rows);
    for (Index column = 0; column < p.columns.end; column += kLanes<float>) {
      join_rows<BFloat16>({panels.at(0, column), kLanes<Word>}, {b.at(0, column), kLanes<float>},
                          p.depth, kLanes<float>);
    }
    multiply<Left::transposed>(p.in(BFloat16{}, a, depth), panels);
    return true;
  }
  return false;
}

}  // namespace fastrnn::FASTRNN_ISA
