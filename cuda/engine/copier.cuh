// Gathers copies into as few launches as their description fits.
#pragma once

#include <algorithm>
#include <vector>

#include "engine.h"
#include "kernels/copies.cuh"
#include "platform/launch.cuh"

namespace fastrnn::cuda {

template <class S>
class Copier {
  static_assert(sizeof(Copies<S>) <= 4096, "the most that every driver passes to a kernel");

 public:
  Copier(const Job& job, const Schedule& schedule, const std::int64_t* seed, Stream stream)
      : rows_(job.rows), stream_(stream) {
    all_.schedule = schedule;
    all_.dropout = {job.dropout, seed};
  }

  // For arrays alone.
  explicit Copier(Stream stream) : rows_(0), stream_(stream) {}

  // The schedule's extents, and then any first rows. They come before any other copy.
  void add_host_numbers(const std::vector<int>& numbers) {
    const Index count = numbers.size();
    for (Index first = 0; first < count; first += HostNumbers::kMost) {
      all_.numbers.to = all_.schedule.extents + first;
      all_.numbers.count = std::min<Index>(count - first, +HostNumbers::kMost);
      std::copy_n(numbers.begin() + first, all_.numbers.count, all_.numbers.values);
      if (count > HostNumbers::kMost) run();
    }
  }

  // At most one to a launch.
  Copier& add_rows(const RowCopy<S>& copy) {
    int threads = 1;
    while (threads < kPlainThreads && threads * PlainCopy<S>::kPerThread < copy.width) threads *= 2;
    all_.rows = copy;
    all_.row_count = rows_;
    all_.row_blocks = ceil_div(rows_ * threads, kPlainThreads);
    all_.threads_per_row = threads;
    return *this;
  }

  template <class T>
  void add_array(T* to, const T* from, Index count) {
    static_assert(sizeof(T) % sizeof(S) == 0);
    add_matrix({reinterpret_cast<S*>(to), 1}, reinterpret_cast<const S*>(from),
               count * (sizeof(T) / sizeof(S)), 1);
  }

  // Zeros fill the rest of each row.
  void add_matrix(Matrix<S> to, const S* from, Index height, Index width) {
    if (all_.arrays.is_full()) run();
    const Index count = height * to.stride;
    all_.arrays.add(
        {{to.data, from, count}, static_cast<unsigned>(width), static_cast<unsigned>(to.stride)},
        ceil_div(count, PlainCopy<S>::kPerBlock));
  }

  // Launches what has been added since the last time, if anything.
  void run() {
    Grid grid = plain_grid(all_.numbers.count);
    grid.blocks = std::max(grid.blocks, all_.row_blocks + all_.arrays.blocks());
    launch(copy_arrays<S>, grid, all_, stream_);
    all_.row_blocks = all_.numbers.count = 0;
    all_.arrays = {};
  }

 private:
  Index rows_;
  Stream stream_;
  Copies<S> all_{};
};

}  // namespace fastrnn::cuda
