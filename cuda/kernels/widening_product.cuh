// A product of bfloat16 factors with float32 results, by multiply-adds. It stands in for cuBLAS on
// GPUs before sm_80, where only bfloat16 results are known to be supported.
#pragma once

#include "blas.h"
#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

struct WideningProduct {
  static constexpr int kSide = 16;  // Of a block's results, of which each thread has one.
  using Square = float[kSide][kSide + 1];
  using Shared = Square[2];

  float* result;
  Operand a, b;
  Index height, width, depth;
};

// Each thread loads one element, along the factor's rows in memory. Zeros are beyond its edges.
template <class S>
FASTRNN_DEVICE void load_square(WideningProduct::Square& square, const Operand& factor,
                                Index first_row, Index first_column) {
  const int down = thread_index() / WideningProduct::kSide;
  const int across = thread_index() % WideningProduct::kSide;
  const Index row = (factor.transposed ? first_column : first_row) + down;
  const Index column = (factor.transposed ? first_row : first_column) + across;
  (factor.transposed ? square[across][down] : square[down][across]) =
      row < factor.rows && column < factor.columns
          ? widen(static_cast<const S*>(factor.data)[row * factor.stride + column])
          : 0;
}

template <class S>
FASTRNN_KERNEL(WideningProduct::kSide* WideningProduct::kSide)
multiply_and_widen(FASTRNN_ARGUMENT WideningProduct product) {
  constexpr int kSide = WideningProduct::kSide;
  auto& [a, b] = shared_memory<WideningProduct::Shared>();
  const int blocks_across = static_cast<int>((product.width + kSide - 1) / kSide);
  const Index row = Index{block_index() / blocks_across} * kSide;
  const Index column = Index{block_index() % blocks_across} * kSide;
  const int i = thread_index() / kSide, j = thread_index() % kSide;
  float sum = 0;
  for (Index first = 0; first < product.depth; first += kSide) {
    load_square<S>(a, product.a, row, first);
    load_square<S>(b, product.b, first, column);
    sync_block();
    FASTRNN_UNROLL
    for (int k = 0; k < kSide; ++k) sum += a[i][k] * b[k][j];
    sync_block();
  }
  if (row + i < product.height && column + j < product.width)
    product.result[(row + i) * product.width + column + j] = sum;
}

}  // namespace fastrnn::cuda
