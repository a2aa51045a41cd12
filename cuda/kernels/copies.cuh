// The copies that surround a level's products, all in one launch.
#pragma once

#include "kernels/masks.cuh"
#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

// Of an array over time, which may be its own target. Steps that do not count become zeros: a NaN
// there would poison the product for a weight's gradient.
template <class S>
struct RowCopy {
  enum class Packed { neither, source, target };  // Which array is in PyTorch's packed order.

  S* to = nullptr;
  const S* from = nullptr;
  Index width = 0;
  Packed packed = Packed::neither;
  bool drops = false;  // Whether to apply the masks of the input of `level`.
  Index level = 0;
};

template <class T>
struct PlainCopy {
  T* to;
  const T* from;
  Index count;
};

// The first row of the grid takes `rows` and the seed, and each further row one of `weights`.
template <class S>
struct Copies {
  static constexpr int kMostWeights = 6;

  Schedule schedule;
  DeviceDropout dropout;
  RowCopy<S> rows;
  Index row_count;
  int threads_per_row;  // A power of two.
  std::int64_t* saved_seed;
  PlainCopy<S> weights[kMostWeights];
};

template <class S>
FASTRNN_DEVICE void copy_row(const Copies<S>& all, int row, int first_column) {
  using Packed = typename RowCopy<S>::Packed;
  const RowCopy<S>& copy = all.rows;
  const Position position = all.schedule.position_of(row);
  const int packed_row = copy.packed == Packed::neither ? row : all.schedule.packed_row(position);
  const S* const from = copy.from + (copy.packed == Packed::source ? packed_row : row) * copy.width;
  S* const to = copy.to + (copy.packed == Packed::target ? packed_row : row) * copy.width;
  const auto fill = [&](auto value_at) {
    for (Index i = first_column; i < copy.width; i += all.threads_per_row) to[i] = value_at(i);
  };
  if (position.t >= all.schedule.extent(position.sequence) ||
      !(all.schedule.flags_at(row) & kCounts))
    return fill([](Index) { return S{}; });
  if (!copy.drops) return fill([&](Index i) { return from[i]; });
  const Masks masks = Masks::of_input(all.dropout.read(), copy.level);
  const std::uint64_t key = masks.key(position.sequence, position.t);
  fill([&](Index i) { return narrow<S>(widen(from[i]) * dropout_factor<Sum<S>>(masks, key, i)); });
}

template <class S>
FASTRNN_KERNEL(kPlainThreads)
copy_arrays(FASTRNN_ARGUMENT Copies<S> all) {
  const Index thread = element_index(), threads = Index{block_count()} * kPlainThreads;
  if (grid_row() > 0) {
    const PlainCopy<S>& copy = all.weights[grid_row() - 1];
    for (Index i = thread; i < copy.count; i += threads) copy.to[i] = copy.from[i];
    return;
  }
  if (thread == 0 && all.saved_seed) *all.saved_seed = *all.dropout.seed;
  const int per_block = kPlainThreads / all.threads_per_row;
  for (Index row = Index{block_index()} * per_block + thread_index() / all.threads_per_row;
       row < all.row_count; row += Index{block_count()} * per_block) {
    copy_row(all, static_cast<int>(row), thread_index() % all.threads_per_row);
  }
}

}  // namespace fastrnn::cuda
