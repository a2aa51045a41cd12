// The forward product straight from the caller's weights, for calls too short to repay packing.
// Each sum runs along a row of weights, and its lanes are added at the end.
#pragma once

#include <algorithm>

#include "cpu/products/product.h"
#include "simd/fold.h"

namespace fastrnn::FASTRNN_ISA {
namespace detail {

// The most whose sums, inputs and one weight fit in the registers.
constexpr Index kDotRows = (kRegisters - 1) / (kDotColumns + 1);

template <Index kRows, class T, class W>
FASTRNN_INLINE void dot_tile(const Product<T>& p, const W* const (&weights)[kDotColumns], Index row,
                             Index column) {
  Vec<T> sums[kRows][kDotColumns] = {};
  const Matrix<const T> a = p.a.from(row);
  const auto add = [&](Index k, auto read) FASTRNN_INLINE_LAMBDA {
    Vec<T> inputs[kRows];
    FASTRNN_UNROLL
    for (Index m = 0; m < kRows; ++m) inputs[m] = in_register(read(a[m] + k));
    FASTRNN_UNROLL
    for (Index n = 0; n < kDotColumns; ++n) {
      const Vec<T> weight = in_register(read(weights[n] + k));
      FASTRNN_UNROLL
      for (Index m = 0; m < kRows; ++m) sums[m][n] += inputs[m] * weight;
    }
  };
  const Index last = p.depth - kLanes<T>, rest = p.depth % kLanes<T>;
  for (Index k = 0; k <= last; k += kLanes<T>)
    add(k, [](const auto* at) { return load_widened(at); });
  if (rest != 0) {  // The last vector overlaps the one before.
    const auto is_new = lane_numbers<T>() >= static_cast<T>(kLanes<T> - rest);
    add(last, [&](const auto* at) { return is_new ? load_widened(at) : Vec<T>{}; });
  }
  FASTRNN_UNROLL
  for (Index m = 0; m < kRows; ++m) {
    FASTRNN_UNROLL
    for (Index n = 0; n < kDotColumns; n += kNarrowLanes<T>) {
      const Narrow<T> start = p.start ? load<16>(p.start[row + m] + column + n) : Narrow<T>{};
      store(p.c[row + m] + column + n, start + sum_each<T>(&sums[m][n]));
    }
  }
}

// The rows from `row` on, in tiles as tall as they can be.
template <Index kRows, class T, class W>
FASTRNN_INLINE void dot_strip(const Product<T>& p, const W* const (&weights)[kDotColumns],
                              Index row, Index column) {
  for (; row + kRows <= p.rows; row += kRows) dot_tile<kRows>(p, weights, row, column);
  if constexpr (kRows > 1) dot_strip<kRows - 1>(p, weights, row, column);
}

}  // namespace detail

// As `multiply`, with b given as its transpose w[column][k]. Needs a depth of at least
// one vector, and rounds the columns up to a multiple of four.
template <class T, class W>
void multiply_by_dots(const Product<T>& given, Matrix<const W> w) {
  const Product<T> p = given;
  const Index strips = ceil_div(p.columns.size(), kDotColumns);
  for (Index strip = 0; strip < strips && p.rows > 0; ++strip) {
    const Index column =
        p.columns.begin + (p.right_to_left ? strips - 1 - strip : strip) * kDotColumns;
    const W* weights[kDotColumns];
    for (Index n = 0; n < kDotColumns; ++n) weights[n] = w[std::min(column + n, p.columns.end - 1)];
    detail::dot_strip<detail::kDotRows>(p, weights, 0, column);
  }
}

}  // namespace fastrnn::FASTRNN_ISA
