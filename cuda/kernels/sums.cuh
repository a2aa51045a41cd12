// The last additions of the weights' gradients.
#pragma once

#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

template <class S>
struct Pieces {
  const S* pieces;  // [count][size]
  Index count, size;
  S* total;
};

template <class S>
FASTRNN_KERNEL(kPlainThreads)
add_pieces(FASTRNN_ARGUMENT Pieces<S> all) {
  const Index i = element_index();
  if (i >= all.size) return;
  double sum = 0;
  for (Index piece = 0; piece < all.count; ++piece) sum += all.pieces[piece * all.size + i];
  all.total[i] = static_cast<S>(sum);
}

template <class S>
struct BiasGradient {
  const double* sums;  // [B, columns]
  int sequences;
  // Each bias has `size` columns. If b_ih has its own for the last gate, those come after b_hh's.
  int columns, size;
  S *b_ih, *b_hh;
};

// One warp for each column. The order of the sum is fixed, so results repeat.
template <class S>
FASTRNN_KERNEL(kPlainThreads)
total_bias_gradient(FASTRNN_ARGUMENT BiasGradient<S> bias) {
  const Index column = element_index() / kWarp;
  const int lane = thread_index() % kWarp;
  if (column >= bias.columns) return;
  double sum = 0;
  for (Index sequence = lane; sequence < bias.sequences; sequence += kWarp)
    sum += bias.sums[sequence * bias.columns + column];
  for (int mask = kWarp / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
  if (lane != 0) return;
  const S total = narrow<S>(static_cast<Sum<S>>(sum));
  const int apart = bias.columns - bias.size;
  if (column < bias.size) bias.b_hh[column] = total;
  if (column < bias.size - apart) bias.b_ih[column] = total;
  if (column >= bias.size) bias.b_ih[column - apart] = total;
}

}  // namespace fastrnn::cuda
