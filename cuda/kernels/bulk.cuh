// The work over whole arrays that is not a product.
#pragma once

#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

// Several copies in one launch, one for each row of the grid.
template <class S>
struct Copies {
  static constexpr int kMost = 5;

  struct Copy {
    S* to;
    const S* from;
    Index count;
    // If set, the array is over time, and steps that do not count are copied as zeros: a NaN
    // there would poison the product for a weight's gradient.
    Index row_width;
  };

  Schedule schedule;
  Copy copies[kMost];
};

template <class S>
FASTRNN_KERNEL(kPlainThreads)
copy_arrays(FASTRNN_ARGUMENT Copies<S> all) {
  const auto& copy = all.copies[grid_row()];
  for (Index i = element_index(); i < copy.count; i += Index{block_count()} * kPlainThreads) {
    copy.to[i] =
        copy.row_width == 0 || all.schedule.counts(i / copy.row_width) ? copy.from[i] : S{};
  }
}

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
  const double* sums;  // [B, H]
  int sequences, units;
  S *b_ih, *b_hh;
};

// One warp for each unit. The order of the sum is fixed, so results repeat.
template <class S>
FASTRNN_KERNEL(kPlainThreads)
total_bias_gradient(FASTRNN_ARGUMENT BiasGradient<S> bias) {
  const Index unit = element_index() / kWarp;
  const int lane = thread_index() % kWarp;
  if (unit >= bias.units) return;
  double sum = 0;
  for (Index sequence = lane; sequence < bias.sequences; sequence += kWarp)
    sum += bias.sums[sequence * bias.units + unit];
  for (int mask = kWarp / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
  if (lane == 0) bias.b_ih[unit] = bias.b_hh[unit] = narrow<S>(static_cast<Sum<S>>(sum));
}

}  // namespace fastrnn::cuda
