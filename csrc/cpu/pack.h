// Rearranges right operands into panels. Lanes past the last column are zero.
#pragma once

#include <algorithm>

#include "cpu/tile.h"
#include "runtime/memory.h"
#include "simd/narrow.h"

namespace fastrnn::FASTRNN_ISA {

// A stride of an odd number of cache lines, which spreads rows over all the sets of a cache.
template <class T>
constexpr Index spread_stride(Index count) {
  return (ceil_div(count, kLineElements<T>) | 1) * kLineElements<T>;
}

template <class T>
Panels<T> take_panels(Arena& arena, Index depth, Index columns) {
  const Matrix<T> panels =
      arena.take_matrix<T>(ceil_div(columns, kLanes<T>), spread_stride<T>(depth * kLanes<T>));
  return {panels.data, panels.stride};
}

// b[k][column] = w[k][column], or zero if there is no w.
template <class T>
void pack(Panels<T> b, Matrix<const T> w, Index depth, Range columns) {
  const Index whole = columns.begin + (w ? columns.size() / kLanes<T> * kLanes<T> : 0);
  // A few rows at a time, so that the reads and the writes both use whole cache lines.
  constexpr Index kBand = 8;
  for (Index first = 0; first < depth && whole > columns.begin; first += kBand) {
    for (Index column = columns.begin; column < whole; column += kLanes<T>) {
      T* const panel = b.at(0, column);
      for (Index k = first; k < std::min(first + kBand, depth); ++k)
        store(panel + k * kLanes<T>, load(w[k] + column));
    }
  }
  for (Index column = whole; column < columns.end; column += kLanes<T>) {
    std::fill_n(b.at(0, column), depth * kLanes<T>, T{});
  }
  with_copier<T>(w ? columns.end - whole : 0, [&, panel = b.at(0, whole)](auto copy) {
    for (Index k = 0; k < depth; ++k) copy(panel + k * kLanes<T>, w[k] + whole);
  });
}

// b[k][column] = w[column][k].
template <class T>
void pack_transposed(Panels<T> b, Matrix<const T> w, Index depth, Range columns) {
  constexpr Index kSide = kNarrowLanes<T>;
  for (Index first = columns.begin; first < columns.end; first += kLanes<T>) {
    const Matrix<T> panel{b.at(0, first), kLanes<T>};
    const Matrix<const T> rows = w.from(first);
    const Index width = std::min(kLanes<T>, columns.end - first);
    if (width < kLanes<T>) std::fill_n(panel.data, depth * kLanes<T>, T{});
    const Index squares_width = width / kSide * kSide, squares_depth = depth / kSide * kSide;
    for (Index k = 0; k < squares_depth; k += kSide) {
      for (Index lane = 0; lane < squares_width; lane += kSide) {
        Narrow<T> square[kSide];
        FASTRNN_UNROLL
        for (Index i = 0; i < kSide; ++i) square[i] = load<16>(rows[lane + i] + k);
        transpose(square);
        FASTRNN_UNROLL
        for (Index i = 0; i < kSide; ++i) store(panel[k + i] + lane, square[i]);
      }
    }
    for (Index lane = 0; lane < width; ++lane) {
      for (Index k = lane < squares_width ? squares_depth : 0; k < depth; ++k) {
        panel[k][lane] = rows[lane][k];
      }
    }
  }
}

}  // namespace fastrnn::FASTRNN_ISA
