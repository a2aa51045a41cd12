// The product that gives a weight its gradient: a sum over all rows.
#pragma once

#include <algorithm>

#include "blas.h"
#include "engine.h"
#include "kernels/sums.cuh"
#include "platform/launch.cuh"
#include "runtime/memory.h"

namespace fastrnn::cuda {

// One float32 sum over 100,000 rows would have ten times the error of a sum of short pieces.
template <class S>
class RowSums {
 public:
  void lay_out(Arena& arena, const Job& job) {
    rows_ = job.rows;
    Index largest = 0;
    for (const Layer& layer : job.network.layers())
      largest = std::max(largest, layer.sums() * std::max(layer.inputs, layer.outputs));
    capacity_ = std::is_same_v<S, float>
                    ? std::min(checked_size(largest, wanted_pieces()), +kMostElements)
                    : 0;
    pieces_ = arena.take<float>(capacity_);
  }

  // result[height, width] = left' * right
  void multiply(S* result, Matrix<const S> left, Index height, const S* right, Index width,
                const Blas& blas, [[maybe_unused]] Stream stream) const {
    if constexpr (std::is_same_v<S, float>) {
      const Index size = height * width, pieces = std::min(wanted_pieces(), capacity_ / size);
      if (pieces > 1) {
        const Index rows = rows_ / pieces, done = rows * pieces, rest = rows_ - done;
        blas.multiply_pieces(pieces_, operand(left, rows, height), operand(right, rows, width),
                             pieces);
        blas.multiply(pieces_, operand(left.from(done), rest, height).transpose(),
                      operand(right + done * width, rest, width), /*accumulate=*/true);
        return launch(add_pieces<S>, plain_grid(size), Pieces<S>{pieces_, pieces, size, result},
                      stream);
      }
    }
    blas.multiply(result, operand(left, rows_, height).transpose(), operand(right, rows_, width));
  }

 private:
  static constexpr Index kShortestPiece = 1024, kMostPieces = 256, kMostElements = 16 << 20;

  Index wanted_pieces() const { return std::min(rows_ / kShortestPiece, +kMostPieces); }

  Index rows_, capacity_;
  float* pieces_;
};

}  // namespace fastrnn::cuda
