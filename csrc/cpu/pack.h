// Rearranges right operands into panels. Lanes past the last column are zero.
#pragma once

#include <algorithm>

#include "cpu/tile.h"
#include "runtime/memory.h"
#include "simd/narrow.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
constexpr Index kLineElements = kCacheLine / sizeof(T);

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

// b[k][column] = row[column]. A null row is zeros.
template <class T>
FASTRNN_INLINE void pack_row(Panels<T> b, Index k, const T* row, Range columns) {
  T* to = b.at(k, columns.begin);
  Index column = columns.begin;
  for (; row && column + kLanes<T> <= columns.end; column += kLanes<T>, to += b.stride) {
    store(to, load(row + column));
  }
  for (; column < columns.end; column += kLanes<T>, to += b.stride) {
    store(to, Vec<T>{});
    if (row) copy(to, row + column, columns.end - column);
  }
}

// b[k][column] = w[k][column].
template <class T>
void pack(Panels<T> b, Matrix<const T> w, Range depth, Index columns) {
  for (Index k = depth.begin; k < depth.end; ++k) pack_row(b, k, w[k], {0, columns});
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
