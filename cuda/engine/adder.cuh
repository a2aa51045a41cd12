// Gathers the last additions of the weights' gradients into as few launches as their description
// fits.
#pragma once

#include "kernels/sums.cuh"
#include "platform/launch.cuh"

namespace fastrnn::cuda {

template <class S>
class Adder {
 public:
  explicit Adder(Stream stream) : stream_(stream) {}

  // result[columns] = the sum of the first `count` rows. What writes them must be on the stream.
  template <class T>
  void add(S* result, Matrix<T> rows, int count, Index columns) {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>);
    if (totals_.is_full()) run();
    int threads = 1;
    while (threads < kMostThreadsPerColumn && threads * kRowsPerThread < count) threads *= 2;
    totals_.add(
        {result, rows.data, std::is_same_v<T, double>, count, columns, rows.stride, threads},
        ceil_div(columns * threads, kPlainThreads));
  }

  // Launches what has been added since the last time, if anything.
  void run() {
    launch(total_rows<S>, {totals_.blocks(), 1, kPlainThreads, sizeof(PartialTotals)}, totals_,
           stream_);
    totals_ = {};
  }

 private:
  // With more threads, a block's share of a row would be less than one sector of memory.
  static constexpr int kRowsPerThread = 8, kMostThreadsPerColumn = kPlainThreads / 8;

  Stream stream_;
  Totals<S> totals_;
};

}  // namespace fastrnn::cuda
