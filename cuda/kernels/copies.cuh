// The copies that surround the products, many to a launch.
#pragma once

#include "kernels/alignment.cuh"
#include "kernels/masks.cuh"
#include "kernels/schedule.cuh"
#include "kernels/tasks.cuh"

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

template <class S>
struct PlainCopy {
  // A thread has this many of the widest loads in flight.
  static constexpr int kWidest = 16 / sizeof(S), kLoads = 4, kPerThread = kLoads * kWidest;
  static constexpr Index kPerBlock = kPlainThreads * kPerThread;

  S* to;
  const S* from;  // Null for zeros.
  Index count;

  // Shares the work among `threads`. `change(value, index)` gives what is stored.
  template <class Change>
  FASTRNN_DEVICE void run(int thread, int threads, Change change) const {
    using Widest = Pack<S, kWidest>;
    if (is_aligned_for<Widest>(to) && is_aligned_for<Widest>(from) && count % kWidest == 0) {
      run_in_packs<kWidest>(thread, threads, change);
    } else {
      run_in_packs<1>(thread, threads, change);
    }
  }

  FASTRNN_DEVICE void run(int thread, int threads) const {
    run(thread, threads, [](S value, Index) { return value; });
  }

 private:
  template <int kCount, class Change>
  FASTRNN_DEVICE void run_in_packs(int thread, int threads, Change change) const {
    using Values = Pack<S, kCount>;
    const int step = threads * kCount;
    for (Index first = thread * kCount; first < count; first += kLoads * step) {
      Values loaded[kLoads] = {};
      FASTRNN_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const Index at = first + i * step;
        if (from && at < count) loaded[i] = *reinterpret_cast<const Values*>(from + at);
      }
      FASTRNN_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const Index at = first + i * step;
        if (at >= count) break;
        FASTRNN_UNROLL
        for (int j = 0; j < kCount; ++j) loaded[i].values[j] = change(loaded[i].values[j], at + j);
        *reinterpret_cast<Values*>(to + at) = loaded[i];
      }
    }
  }
};

// Of an array whose rows become longer by zeros, if `stride` is more than `width`.
template <class S>
struct ArrayCopy : PlainCopy<S> {
  unsigned width, stride;

  FASTRNN_DEVICE void run_block(int block) const {
    constexpr Index kPerBlock = PlainCopy<S>::kPerBlock;
    const Index first = block * kPerBlock, rest = this->count - first;
    PlainCopy<S> share{this->to + first, this->from + first, rest < kPerBlock ? rest : kPerBlock};
    if (width == stride) return share.run(thread_index(), kPlainThreads);
    const S* const first_row = this->from + first / stride * width;
    const unsigned skipped = first % stride;
    share.from = nullptr;
    share.run(thread_index(), kPlainThreads, [&](S zero, unsigned i) {
      const unsigned row = (skipped + i) / stride, column = (skipped + i) % stride;
      return column < width ? first_row[row * width + column] : zero;
    });
  }
};

// They travel as a kernel's argument, which needs no wait and survives in a graph.
struct HostNumbers {
  static constexpr int kMost = 640;

  int* to;
  int count;
  int values[kMost];
};

// The first `row_blocks` take `rows`, and the others `arrays`.
template <class S>
struct Copies {
  Schedule schedule;
  DeviceDropout dropout;
  RowCopy<S> rows;
  int row_count, row_blocks;
  int threads_per_row;  // A power of two.
  Tasks<ArrayCopy<S>, 24> arrays;
  HostNumbers numbers;  // Beside `rows`, they are none or all of the schedule's.
};

template <class S>
FASTRNN_DEVICE void copy_row(const Copies<S>& all, int row, int thread) {
  using Packed = typename RowCopy<S>::Packed;
  const RowCopy<S>& rows = all.rows;
  Schedule schedule = all.schedule;
  if (all.numbers.count > 0) {  // Their copy in memory is still on its way.
    schedule.extents = const_cast<int*>(all.numbers.values);
    if (schedule.first_rows) schedule.first_rows = schedule.extents + schedule.sequences;
  }
  const Position position = schedule.position_of(row);
  const int packed_row = rows.packed == Packed::neither ? row : schedule.packed_row(position);
  const auto start = [&](Packed which) {
    return (rows.packed == which ? packed_row : row) * rows.width;
  };
  const bool counts =
      position.t < schedule.extent(position.sequence) && (schedule.flags_at(row) & kCounts);
  const PlainCopy<S> copy{rows.to + start(Packed::target),
                          counts ? rows.from + start(Packed::source) : nullptr, rows.width};
  if (!rows.drops) return copy.run(thread, all.threads_per_row);
  const Masks masks = Masks::of_input(all.dropout.read(), rows.level);
  const std::uint64_t key = masks.key(position.sequence, position.t);
  copy.run(thread, all.threads_per_row, [&](S value, Index feature) {
    return narrow<S>(widen(value) * dropout_factor<Sum<S>>(masks, key, feature));
  });
}

template <class S>
FASTRNN_KERNEL(kPlainThreads)
copy_arrays(FASTRNN_ARGUMENT Copies<S> all) {
  if (const Index i = element_index(); i < all.numbers.count)
    all.numbers.to[i] = all.numbers.values[i];
  if (block_index() < all.row_blocks) {
    const Index row = Index{block_index()} * (kPlainThreads / all.threads_per_row) +
                      thread_index() / all.threads_per_row;
    if (row < all.row_count)
      copy_row(all, static_cast<int>(row), thread_index() % all.threads_per_row);
  } else if (all.arrays.has_block(block_index() - all.row_blocks)) {
    const auto [array, block] = all.arrays.share_of(block_index() - all.row_blocks);
    array.run_block(block);
  }
}

}  // namespace fastrnn::cuda
