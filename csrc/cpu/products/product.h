// A matrix product of any size, cut into strips of register tiles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "cpu/products/pack.h"
#include "cpu/products/tile.h"

namespace fastrnn::FASTRNN_ISA {

// c = start + a * b, for `rows` rows and some of the columns. The columns start on a vector and are
// rounded up to one, so `start` and `c` need room for that.
template <class T, class Policy = Exact<T>>
struct Product {
  Matrix<const typename Policy::Word> a{};
  Matrix<const T> start{};
  Matrix<T> c;
  Index rows = 0, depth;
  Range columns{};
  Prefetcher& prefetcher;
  // Sweeping the weights back and forth finds the end of one sweep still in cache for the next.
  bool right_to_left = false;
  Word* room = nullptr;  // The thread's own, for operands that are rounded to a narrow format.
  [[no_unique_address]] Policy policy{};

  // The same product in another format, whose depth counts words.
  template <class Other>
  Product<T, Other> in(Other other, Matrix<const Word> words, Index deep) const {
    return {words, start, c, rows, deep, columns, prefetcher, right_to_left, nullptr, other};
  }
};

namespace detail {

// A shallower tile ends before the lines that it requested have arrived.
constexpr Index kShallowestPrefetching = 48;

// In a product of one strip, requests this frequent bring in rows as fast as it uses them.
constexpr Index kDepthPerRequest = 32;

constexpr Index kWidestTiles[kTileRows + 1] = {0,
                                               widest_tile(1),
                                               widest_tile(2),
                                               widest_tile(3),
                                               widest_tile(4),
                                               widest_tile(5),
                                               widest_tile(6)};

// Long rows of an operand are each a stream of their own, and the hardware follows only a few.
constexpr Index kRowStreams = 32, kShortRowsBytes = 32 << 10;

// It follows fewer still beyond the caches, where an operand of this size is likely to be.
constexpr Index kRowStreamsFromMemory = 8, kUncachedBytes = 8 << 20;

template <class T, class Policy, Left kLeft, class Right, std::size_t... kShapes>
constexpr auto strip_kernels(std::index_sequence<kShapes...>) {
  constexpr Index kWidths = widest_tile(1);
  return std::array{multiply_strip<T, Policy, kLeft, Right, kShapes / kWidths + 1,
                                   std::min<Index>(kShapes % kWidths + 1,
                                                   widest_tile(kShapes / kWidths + 1))>...};
}

template <class T, class Policy, Left kLeft, class Right>
FASTRNN_INLINE auto strip_kernel(Index rows, Index vectors) {
  static constexpr auto kKernels = strip_kernels<T, Policy, kLeft, Right>(
      std::make_index_sequence<kTileRows * widest_tile(1)>());
  return kKernels[(rows - 1) * widest_tile(1) + vectors - 1];
}

// Rows [first, first + rows) of the product. Tile heights differ by at most one, since a short last
// tile would run far below peak.
template <Left kLeft, class T, class Policy, class Right>
FASTRNN_INLINE void multiply_band(const Product<T, Policy>& p, Right b, Index first, Index rows) {
  constexpr Index kDeepest = Policy::kDeepest;
  const Index tiles = rows <= kTileRows ? 1 : ceil_div(rows, kTileRows),
              height = ceil_div(rows, tiles);
  const Index tall_tiles = rows - tiles * (height - 1), widest = kWidestTiles[height];
  const Index vectors = ceil_div(p.columns.size(), kLanes<T>);
  const bool prefetches = p.depth >= kShallowestPrefetching && p.prefetcher.has_work();
  // A tile's width decides the order of its sums, so both sweeps have the same strips.
  const Index strips = ceil_div(vectors, widest);
  for (Index strip = 0; strip < strips; ++strip) {
    const Index skipped = (p.right_to_left ? strips - 1 - strip : strip) * widest;
    const Index width = std::min(widest, vectors - skipped);
    const Index column = p.columns.begin + skipped * kLanes<T>;
    for (Index k = 0; k < p.depth; k += kDeepest) {
      const auto run = [&](Index row, Index tile_rows, Index count) FASTRNN_INLINE_LAMBDA {
        strip_kernel<T, Policy, kLeft, Right>(tile_rows, width)(
            {kLeft == Left::plain ? p.a.from(row, k * Policy::kParts) : p.a.from(k, row),
             b.from(k, column), k == 0 ? p.start.from(row, column) : p.c.from(row, column),
             p.c.from(row, column), std::min(kDeepest, p.depth - k), count,
             prefetches ? &p.prefetcher : nullptr, kDepthPerRequest * strips,
             p.policy.from(row, column)});
      };
      run(first, height, tall_tiles);
      if (tall_tiles < tiles) run(first + tall_tiles * height, height - 1, tiles - tall_tiles);
    }
  }
}

template <Left kLeft, class T, class Policy>
void multiply_in_bands(const Product<T, Policy>& p, Panels<typename Policy::Word> b) {
  // Each panel passes over a band of the left operand, so a band must stay in the L2 cache.
  constexpr Index kBandBytes = 256 << 10, kShortestBand = 8 * kTileRows;
  const Index bands = ceil_div(p.rows * p.depth * Policy::kParts * sizeof(T), kBandBytes);
  const Index band =
      bands == 1 ? p.rows : std::max(kShortestBand, round_up(ceil_div(p.rows, bands), kTileRows));
  for (Index first = 0; first < p.rows; first += band) {
    multiply_band<kLeft>(p, b, first, std::min(band, p.rows - first));
  }
}

// Packs a shallow operand, a little at a time, into panels that stay in the nearest caches.
template <Left kLeft, class T, class W>
[[gnu::noinline]] void multiply_staged(const Product<T>& p, RowMajor<W> b) {
  constexpr Index kColumns = 1024 / sizeof(T), kStride = spread_stride<T>(kRowStreams * kLanes<T>);
  alignas(kCacheLine) T memory[kColumns / kLanes<T> * kStride];
  const Panels<T> panels{memory, kStride};
  Product<T> part = p;
  for (Index column = p.columns.begin; column < p.columns.end; column += kColumns) {
    part.start = p.start.from(0, column), part.c = p.c.from(0, column);
    part.columns = {0, std::min(kColumns, p.columns.end - column)};
    pack<T, W>(panels, {b.data + column, b.stride}, p.depth, part.columns);
    multiply_band<kLeft>(part, panels, 0, p.rows);
  }
}

}  // namespace detail

template <Left kLeft = Left::plain, class T, class Policy>
FASTRNN_INLINE void multiply(const Product<T, Policy>& p, Panels<typename Policy::Word> b) {
  if (p.rows == 0 || p.depth == 0) return;
  // One row of tiles is a step of a small batch. Inlined, most of its bookkeeping folds away.
  if (kLeft == Left::plain && p.rows <= kTileRows)
    return detail::multiply_band<kLeft>(p, b, 0, p.rows);
  detail::multiply_in_bands<kLeft>(p, b);
}

// A few k at a time across all the columns, so that memory is read in the order in which it lies.
template <Left kLeft = Left::plain, class T, class W>
void multiply(const Product<T>& p, RowMajor<W> b) {
  using namespace detail;
  constexpr bool kWidens = !std::is_same_v<T, W>;
  const Index row_bytes = sizeof(W) * std::max<Index>(std::abs(b.stride), 1);
  const bool is_uncached = p.depth * row_bytes >= kUncachedBytes;
  // Rows that lie whole pages apart evict each other before the next tile reads them.
  const bool stages =
      kWidens || (p.rows > 2 * kTileRows && (is_uncached || row_bytes % kPageBytes == 0));
  const Index streams = is_uncached && !stages ? kRowStreamsFromMemory : kRowStreams;
  const Index deepest =
      std::clamp(kShortRowsBytes / row_bytes, streams, stages ? streams : Exact<T>::kDeepest);
  Product<T> piece = p;
  for (Index k = 0; k < p.depth && p.rows > 0; k += deepest) {
    piece.a = kLeft == Left::plain ? p.a.from(0, k) : p.a.from(k);
    piece.depth = std::min(deepest, p.depth - k);
    if (stages) {
      multiply_staged<kLeft>(piece, b.from(k));
    } else if constexpr (!kWidens) {
      multiply_band<kLeft>(piece, b.from(k), 0, p.rows);
    }
    piece.start = p.c;
  }
}

}  // namespace fastrnn::FASTRNN_ISA
