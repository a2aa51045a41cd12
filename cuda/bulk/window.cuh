// A product as one block sees it: cut down to the block's piece, and starting at its tile's corner.
#pragma once

#include "bulk/plan.h"
#include "platform/roles.cuh"

namespace fastrnn::cuda::bulk {

// With several pieces, the result has one [height, width] for each.
struct CutProduct : Product<float> {
  int piece_depth;
};

// Its breadth is the rows of a, or the columns of b. That may go on beyond the tile.
struct Factor {
  const float* data;
  Index stride;
  int breadth, depth;
  bool depth_runs_down;  // In memory. Otherwise it runs across.

  FASTRNN_DEVICE const float* at(Index along_breadth, Index along_depth) const {
    return data + (depth_runs_down ? along_depth * stride + along_breadth
                                   : along_breadth * stride + along_depth);
  }
};

enum Side { kA, kB };

class Window {
 public:
  // Neighbouring blocks share the piece and their rows of a, which they then find in the L2 cache.
  FASTRNN_DEVICE Window(const CutProduct& product, unsigned block, unsigned tile_size)
      : product_(product) {
    const unsigned across = (product.width + tile_size - 1) / tile_size;
    const unsigned down = (product.height + tile_size - 1) / tile_size;
    column_ = block % across * tile_size;
    row_ = block / across % down * tile_size;
    piece_ = block / across / down;
  }

  // To the edges of the result.
  FASTRNN_DEVICE int height() const { return product_.height - row_; }
  FASTRNN_DEVICE int width() const { return product_.width - column_; }

  FASTRNN_DEVICE float* result_row(int row) const {
    return product_.result + (Index{piece_} * product_.height + row_ + row) * product_.width +
           column_;
  }

  FASTRNN_DEVICE bool depth_runs_down(Side side) const {
    return side == kA ? product_.transposed == Transposed::a : product_.transposed != Transposed::b;
  }

  FASTRNN_DEVICE Factor factor(int term, Side side) const {
    const Matrix<const float>& whole = side == kA ? product_.terms[term].a : product_.terms[term].b;
    Factor factor{whole.data, whole.stride, side == kA ? height() : width(), depth(term),
                  depth_runs_down(side)};
    factor.data = factor.at(side == kA ? row_ : column_, piece_ * product_.piece_depth);
    return factor;
  }

  FASTRNN_DEVICE int stages(int term) const {
    return (depth(term) + (kStageDepth - 1u)) / kStageDepth;
  }

  // By multiply-adds. It stops at a NaN, so a diverged model or NaN in padding costs little.
  FASTRNN_DEVICE float plain_sum(int row, int column) const {
    constexpr int kTogether = 8;  // So many terms' loads overlap.
    float sum = 0;
    FASTRNN_DO_NOT_UNROLL
    for (int term = 0; term < kTerms; ++term) {
      const Factor a = factor(term, kA), b = factor(term, kB);
      for (int first = 0; first < a.depth && sum == sum; first += kTogether) {
        FASTRNN_UNROLL
        for (int k = first; k < first + kTogether; ++k)
          sum += (k < a.depth ? *a.at(row, k) : 0) * (k < a.depth ? *b.at(column, k) : 0);
      }
    }
    return sum;
  }

 private:
  FASTRNN_DEVICE int depth(int term) const {
    const int rest = product_.terms[term].depth - piece_ * product_.piece_depth;
    return max(min(rest, product_.piece_depth), 0);
  }

  const CutProduct& product_;
  int row_, column_, piece_;
};

}  // namespace fastrnn::cuda::bulk
