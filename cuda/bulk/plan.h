// Decides how a level's bulk products are shared among the multiprocessors. Plain C++.
#pragma once

#include <algorithm>
#include <iterator>
#include <limits>
#include <vector>

#include "bulk/product.h"

namespace fastrnn::cuda::bulk {

// A block makes one square tile of a result, from this much of the depth at a time.
constexpr int kStageDepth = 32;

struct TileShape {
  int size, warps_down, warps_across;
  // Estimates for an H100: for each stage, to start and finish a block, and to add a piece later.
  int stage_cycles, block_cycles, piece_cycles;
};

constexpr TileShape kTileShapes[] = {{128, 2, 4, 2900, 4000, 4000}, {64, 2, 2, 900, 1000, 1000}};

// How a sum over rows is cut. The last piece may be shorter than the others.
struct Pieces {
  int count = 1, depth = std::numeric_limits<int>::max();
};

struct Plan {
  int tile_shape;  // An index into kTileShapes.
  Pieces pieces;
};

template <class S>
Index tiles_of(const Product<S>& product, int tile_size) {
  return ceil_div(product.height, tile_size) * ceil_div(product.width, tile_size);
}

// Blocks that each take the same time.
struct Blocks {
  Index count = 0, cycles = 1;
};

// The second kind start on the multiprocessors that the last wave of the first leaves free.
inline Index cycles_of(Blocks first, Blocks second, int multiprocessors) {
  const Index waves = ceil_div(first.count, multiprocessors);
  const Index beside = (waves * multiprocessors - first.count) * (first.cycles / second.cycles);
  const Index after = std::max<Index>(second.count - beside, 0);
  return waves * first.cycles + ceil_div(after, multiprocessors) * second.cycles;
}

// For one launch of all of `products`, in which the sums over `rows` come first.
inline Plan plan_tiles(const std::vector<Product<float>>& products, Index rows,
                       int multiprocessors) {
  // A block rounds once for 16 terms, so this is as accurate as a running sum of 512.
  constexpr Index kLongestPiece = 8192, kWavesTried = 4;
  const Index stages = std::max<Index>(ceil_div(rows, kStageDepth), 1);
  const Index fewest_pieces = ceil_div(stages * kStageDepth, kLongestPiece);
  Plan best{};
  Index best_cycles = std::numeric_limits<Index>::max();
  for (int index = 0; index < static_cast<int>(std::size(kTileShapes)); ++index) {
    const TileShape& shape = kTileShapes[index];
    Index cut_tiles = 0;
    Blocks whole;
    for (const Product<float>& product : products) {
      (product.sums_over_rows() ? cut_tiles : whole.count) += tiles_of(product, shape.size);
      if (product.sums_over_rows()) continue;
      Index cycles = shape.block_cycles;
      for (const Term<float>& term : product.terms)
        cycles += ceil_div(term.depth, kStageDepth) * shape.stage_cycles;
      whole.cycles = std::max(whole.cycles, cycles);
    }
    const auto consider = [&](Index wanted_pieces) {
      const Index each = ceil_div(stages, wanted_pieces), count = ceil_div(stages, each);
      const Blocks cut{cut_tiles * count, shape.block_cycles + each * shape.stage_cycles +
                                              (count > 1) * shape.piece_cycles};
      const Index cycles = cycles_of(cut, whole, multiprocessors);
      if (cycles >= best_cycles) return;
      best = {index, {static_cast<int>(count), static_cast<int>(each * kStageDepth)}};
      best_cycles = cycles;
    };
    consider(fewest_pieces);
    const Index fewest_waves = ceil_div(cut_tiles * fewest_pieces, multiprocessors);
    for (Index extra = 0; cut_tiles > 0 && extra < kWavesTried; ++extra)
      consider((fewest_waves + extra) * multiprocessors / cut_tiles);
  }
  return best;
}

// For a float32 sum over rows by cuBLAS. One running sum of 100,000 terms would have ten times the
// error of a sum of pieces.
inline Pieces plan_blas_pieces(const Product<float>& product, int multiprocessors) {
  constexpr Index kShortest = 128, kAccurate = 1024, kMostPieces = 256, kMostElements = 16 << 20;
  constexpr int kBlasTileSize = 128;  // Its usual one.
  const int rows = product.terms[0].depth;
  const Index filling = ceil_div(multiprocessors, tiles_of(product, kBlasTileSize));
  const int wanted = std::min({std::max(rows / kAccurate, filling), rows / kShortest, kMostPieces,
                               kMostElements / product.size()});
  if (wanted <= 1) return {};
  // A shorter last piece takes a launch of its own.
  for (int count = wanted; 2 * count > wanted; --count) {
    if (rows % count == 0) return {count, rows / count};
  }
  const int depth = ceil_div(rows, wanted);
  return {static_cast<int>(ceil_div(rows, depth)), depth};
}

}  // namespace fastrnn::cuda::bulk
