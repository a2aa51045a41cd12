// Rearranges right operands into panels. Lanes past the last column are zero.
#pragma once

#include <algorithm>

#include "cpu/products/tile.h"
#include "runtime/memory.h"
#include "simd/transpose.h"

namespace fastrnn::FASTRNN_ISA {

// A stride of an odd number of cache lines, which spreads rows over all the sets of a cache.
// The shortest rows lie two to a line.
template <class T>
constexpr Index spread_stride(Index count) {
  constexpr Index kHalfLine = kLineElements<T> / 2;
  if (count <= kHalfLine && kLanes<T> <= kHalfLine) return kHalfLine;
  return (ceil_div(count, kLineElements<T>) | 1) * kLineElements<T>;
}

template <class T>
Panels<T> take_panels(Arena& arena, Index depth, Index columns) {
  const Matrix<T> panels =
      arena.take_matrix<T>(ceil_div(columns, kLanes<T>), spread_stride<T>(depth * kLanes<T>));
  return {panels.data, panels.stride};
}

// b[k][column] = w[k][column], or zero if there is no w.
template <class T, class W = T>
void pack(Panels<T> b, Matrix<const W> w, Index depth, Range columns) {
  const Index whole = columns.begin + (w ? columns.size() / kLanes<T> * kLanes<T> : 0);
  // A few rows at a time, so that the reads and the writes both use whole cache lines.
  const Index band = whole - columns.begin > kLanes<T> ? 8 : depth;
  for (Index first = 0; first < depth && whole > columns.begin; first += band) {
    for (Index column = columns.begin; column < whole; column += kLanes<T>) {
      T* const panel = b.at(0, column);
      for (Index k = first; k < std::min(first + band, depth); ++k)
        store(panel + k * kLanes<T>, load_widened(w[k] + column));
    }
  }
  for (Index column = whole; column < columns.end; column += kLanes<T>) {
    std::fill_n(b.at(0, column), depth * kLanes<T>, T{});
  }
  const Index rest = w ? columns.end - whole : 0;
  for (Index k = 0; rest > 0 && k < depth; ++k) convert(b.at(k, whole), w[k] + whole, rest);
}

// panel[k][lane] = row(lane)[k], for a depth of at least one square.
template <class T, class Row>
FASTRNN_INLINE void transpose_into(T* panel, Row row, Index depth) {
  constexpr Index kSide = kNarrowLanes<T>;
  for (Index lane = 0; lane < kLanes<T>; lane += kSquares * kSide) {
    const auto pack_squares = [&](Index k) FASTRNN_INLINE_LAMBDA {
      decltype(side_by_side<T>(row)) squares[kSide];
      FASTRNN_UNROLL
      for (Index i = 0; i < kSide; ++i)
        squares[i] = side_by_side<T>([&](Index n) { return row(lane + n * kSide + i) + k; });
      transpose(squares);
      FASTRNN_UNROLL
      for (Index i = 0; i < kSide; ++i) store(panel + (k + i) * kLanes<T> + lane, squares[i]);
    };
    for (Index k = 0; k < depth - kSide; k += kSide) pack_squares(k);
    pack_squares(depth - kSide);  // It may overlap the one before.
  }
}

// One panel: panel[k][lane] = rows[lane][k], for the first `width` rows.
template <class T>
void pack_panel_transposed(T* panel, Matrix<const T> rows, Index depth, Index width) {
  if (depth < kNarrowLanes<T>) {
    for (Index k = 0; k < depth; ++k) {
      for (Index lane = 0; lane < kLanes<T>; ++lane)
        panel[k * kLanes<T> + lane] = lane < width ? rows[lane][k] : T{};
    }
  } else if (width == kLanes<T>) {
    transpose_into(panel, [&](Index lane) { return rows[lane]; }, depth);
  } else {
    transpose_into(panel, [&](Index lane) { return rows[std::min(lane, width - 1)]; }, depth);
    const auto used = lane_numbers<T>() < static_cast<T>(width);
    for (T* at = panel; at < panel + depth * kLanes<T>; at += kLanes<T>)
      store(at, used ? load(at) : Vec<T>{});
  }
}

// A half type is first widened, a piece at a time.
template <Type kType>
void pack_panel_transposed(float* panel, Matrix<const HalfBits<kType>> rows, Index depth,
                           Index width) {
  constexpr Index kPiece = 256;
  alignas(kCacheLine) float piece[kLanes<float>][kPiece];
  for (Index k = 0; k < depth; k += kPiece) {
    const Index count = std::min(kPiece, depth - k);
    for (Index lane = 0; lane < width; ++lane) convert(piece[lane], rows[lane] + k, count);
    pack_panel_transposed<float>(panel + k * kLanes<float>, {piece[0], kPiece}, count, width);
  }
}

// b[k][column] = w[column][k].
template <class T, class W>
void pack_transposed(Panels<T> b, Matrix<const W> w, Index depth, Range columns) {
  for (Index first = columns.begin; first < columns.end; first += kLanes<T>) {
    pack_panel_transposed(b.at(0, first), w.from(first), depth,
                          std::min(kLanes<T>, columns.end - first));
  }
}

}  // namespace fastrnn::FASTRNN_ISA
