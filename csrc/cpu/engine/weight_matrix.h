// One matrix of weights as the right operand b[k][column] of a pass's products: packed, or read
// where the caller has it.
//
// In place, the register tile reads b itself and dot products read its transpose. Row-major weights
// are the transpose going forward and b going back. Column-major ones are the other way round.
#pragma once

#include <vector>

#include "cpu/parallel/exchange.h"
#include "cpu/products/dots.h"
#include "cpu/products/pack.h"
#include "cpu/products/rounded.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class WeightMatrix {
 public:
  WeightMatrix() = default;
  // It has `gates` times `width` columns. With `is_transposed`, b[k][column] is given[column][k].
  // Only a packed matrix takes a narrow format.
  WeightMatrix(Arena& arena, Matrix<const Stored<T>> given, bool is_transposed, Index depth,
               int gates, Index width, bool packed, Format format)
      : given_(given),
        is_transposed_(is_transposed),
        is_packed_(packed || (is_transposed && depth < kLanes<T>)),
        depth_(depth),
        width_(width),
        columns_(gates * width),
        // The tile's last part-vector is packed, since a whole one could reach past the memory.
        first_packed_(is_packed_ ? 0 : columns_ - (is_transposed ? 0 : columns_ % kLanes<T>)) {
    format = packed ? format_for(format, depth, columns_) : Format::exact;
    if (format == Format::exact) {
      packed_ = take_panels<T>(arena, depth, columns_ - first_packed_);
    } else {
      rounded_ = RoundedMatrix(arena, format, depth, columns_);
    }
  }

  explicit operator bool() const { return depth_ > 0; }

  // For a matrix that outlives the caller's: one that is not packed gets a copy for dot products.
  void detach(Arena& arena) {
    if (is_packed_) return;
    copy_ = arena.take_matrix<T>(columns_, spread_stride<T>(depth_));
    first_packed_ = columns_;
  }

  // Each member packs the columns that it will use, so that they are in its own cache.
  void prepare(const Team& packers) const {
    if (copy_) return fill_copy(packers.share(columns_));
    if (first_packed_ == columns_) return;
    const Range share = share_of<T>(packers, width_);
    const auto cut = [&](Index column) {
      const Index whole = column == columns_ ? column : column / kLanes<T> * kLanes<T>;
      return std::max<Index>(whole - first_packed_, 0);
    };
    for (Index gate = 0; gate < columns_; gate += width_) {
      const Range own{cut(gate + share.begin), cut(gate + share.end)};
      rounded_ ? round(own) : read(packed_, first_packed_, 0, depth_, own);
    }
  }

  // Writes the transpose of a detached matrix.
  void unpack(Matrix<Stored<T>> to) const {
    std::vector<T> values(depth_);
    for (Index column = 0; column < columns_; ++column) {
      if constexpr (kMayRound) {
        if (rounded_) rounded_.unpack(column, values.data());
      }
      for (Index k = 0; packed_ && !copy_ && k < depth_; ++k)
        values[k] = packed_.at(k, column)[column % kLanes<T>];
      convert(to[column], copy_ ? copy_[column] : values.data(), depth_);
    }
  }

  FASTRNN_INLINE void apply(const Product<T>& product) const {
    if (!applies_rounded(product, Spans(product.columns))) apply_exactly(product);
  }

  // The product's own columns are overwritten.
  FASTRNN_INLINE void apply(Product<T>& product, const Spans& columns) const {
    if (applies_rounded(product, columns)) return;
    columns.for_each(product.right_to_left, [&](Range span) FASTRNN_INLINE_LAMBDA {
      product.columns = span;
      apply_exactly(product);
    });
  }

  FASTRNN_INLINE void apply(const Product<T>& product, Exchange<T> operand) const {
    if (!applies_in_parts(product, product.columns, operand)) apply(product);
  }

  FASTRNN_INLINE void apply(Product<T>& product, const Spans& columns, Exchange<T> operand) const {
    if (!applies_in_parts(product, columns, operand)) apply(product, columns);
  }

 private:
  static constexpr bool kMayRound = std::is_same_v<T, float>;

  // Calls `body` with the caller's matrix in its true type.
  template <class Body>
  FASTRNN_INLINE void with_given(Body body) const {
    given_.data.visit([&]<class W>(W* data) { body(Matrix<W>{data, given_.stride}); });
  }

  FASTRNN_INLINE bool applies_rounded(const Product<T>& product, const Spans& columns) const {
    if constexpr (kMayRound) {
      if (rounded_) return rounded_.apply(product, columns), true;
    }
    return false;
  }

  FASTRNN_INLINE void apply_exactly(const Product<T>& product) const {
    first_packed_ == 0 ? multiply(product, packed_) : apply_in_place(product);
  }

  // Failing that, it completes the operand.
  template <class Columns>
  FASTRNN_INLINE bool applies_in_parts(const Product<T>& product, const Columns& columns,
                                       Exchange<T>& operand) const {
    const bool in_parts = first_packed_ == 0 && !rounded_ && operand.is_shared();
    in_parts ? operand.multiply_in_parts(product, columns, packed_) : operand.complete();
    return in_parts;
  }

  [[gnu::noinline]] void apply_in_place(const Product<T>& product) const {
    if (copy_) return multiply_by_dots<T, T>(product, copy_);
    if (is_transposed_) return with_given([&](auto given) { multiply_by_dots(product, given); });
    Product<T> p = product;
    const Range columns = p.columns;
    p.columns.end = std::min(columns.end, first_packed_);
    if (p.columns.size() > 0)
      with_given([&]<class W>(Matrix<const W> b) { multiply(p, RowMajor<W>{b.data, b.stride}); });
    if (columns.end <= first_packed_ || columns.size() == 0) return;
    p.start = p.start.from(0, first_packed_), p.c = p.c.from(0, first_packed_);
    p.columns = {0, columns_ - first_packed_};
    multiply(p, packed_);
  }

  // Packs `columns` of the part of b that starts at row `k` and column `first`.
  void read(Panels<T> to, Index first, Index k, Index depth, Range columns) const {
    with_given([&](auto given) {
      is_transposed_ ? pack_transposed(to, given.from(first, k), depth, columns)
                     : pack(to, given.from(k, first), depth, columns);
    });
  }

  void round(Range columns) const {
    if constexpr (kMayRound) {
      for (Index first = columns.begin; first < columns.end; first += kLanes<T>) {
        rounded_.pack_panel(first, [&](Panels<T> to, Index k, Index depth) {
          read(to, first, k, depth, {0, std::min(kLanes<T>, columns.end - first)});
        });
      }
    }
  }

  void fill_copy(Range columns) const {
    with_given([&](auto given) {
      if (is_transposed_) return copy_rows(copy_, given, columns, {0, depth_});
      for (Index column = columns.begin; column < columns.end; ++column) {
        for (Index k = 0; k < depth_; ++k) convert(copy_[column] + k, given[k] + column, 1);
      }
    });
  }

  Matrix<const Stored<T>> given_;
  bool is_transposed_ = false, is_packed_ = false;
  Index depth_ = 0, width_ = 0, columns_ = 0, first_packed_ = 0;
  Panels<T> packed_;
  RoundedMatrix rounded_;  // In place of those panels.
  Matrix<T> copy_;
};

}  // namespace fastrnn::FASTRNN_ISA
