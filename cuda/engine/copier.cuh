// Gathers copies into one launch.
#pragma once

#include <algorithm>

#include "engine.h"
#include "kernels/copies.cuh"
#include "platform/launch.cuh"

namespace fastrnn::cuda {

template <class S>
class Copier {
 public:
  Copier(const Job& job, const Schedule& schedule, const std::int64_t* seed)
      : job_(job), all_{schedule, {job.dropout, seed}, {}, 0, 1, nullptr, {}} {}

  Copier& add_rows(const RowCopy<S>& copy) {
    all_.rows = copy;
    all_.row_count = job_.rows;
    while (all_.threads_per_row < kWarp && all_.threads_per_row * kElementsPerThread < copy.width)
      all_.threads_per_row *= 2;
    return need_threads(job_.rows * all_.threads_per_row);
  }

  Copier& add_weights(S* to, const S* from, Index count) {
    all_.weights[weights_++] = {to, from, count};
    return need_threads(ceil_div(count, kElementsPerThread));
  }

  Copier& add_seed(std::int64_t* to) {
    all_.saved_seed = to;
    return need_threads(1);
  }

  // Launches nothing if nothing was added.
  void run(Stream stream) const {
    launch(copy_arrays<S>, plain_grid(threads_, 1 + weights_), all_, stream);
  }

 private:
  // Every row of the grid has as many threads as the longest copy, so their number is limited.
  static constexpr Index kElementsPerThread = 4, kMostThreads = 1 << 19;

  Copier& need_threads(Index threads) {
    threads_ = std::max(threads_, std::min(threads, +kMostThreads));
    return *this;
  }

  const Job& job_;
  Copies<S> all_;
  int weights_ = 0;
  Index threads_ = 0;
};

}  // namespace fastrnn::cuda
