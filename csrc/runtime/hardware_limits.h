// Measures what the hardware can do, for the benchmark to compare against.
#pragma once

#include <chrono>

#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// The time that all threads take to run `work(thread)`, once they are awake.
template <class Work>
double seconds_on_all_threads(int threads, Work work) {
  std::chrono::duration<double> elapsed{};
  run_in_teams(threads, 1, [&](Worker& worker) {
    worker.everyone.meet();
    const auto start = std::chrono::steady_clock::now();
    for (int job = worker.first_job; job < threads; job += worker.job_stride) work(job);
    worker.everyone.meet();
    if (worker.first_job == 0) elapsed = std::chrono::steady_clock::now() - start;
  });
  return elapsed.count();
}

// Reads the sums, so that the loop that made them is not optimised away.
template <class V, std::size_t kCount>
FASTRNN_INLINE void keep(const V (&sums)[kCount]) {
  [[maybe_unused]] volatile V sink;
  FASTRNN_UNROLL
  for (const V& sum : sums) sink = sum;
}

template <class T>
double peak_flops(int threads) {
  constexpr Index kChains = kRegisters * 3 / 4, kRounds = 1 << 20;
  const double seconds = seconds_on_all_threads(threads, [](int thread) {
    const Vec<T> factor = broadcast(T(1) / (thread + 2));
    Vec<T> sums[kChains];
    for (Index i = 0; i < kChains; ++i) sums[i] = factor + T(i);
    for (Index round = 0; round < kRounds; ++round) {
      FASTRNN_UNROLL
      for (Vec<T>& sum : sums) sum = sum * factor + factor;
    }
    keep(sums);
  });
  return 2.0 * kLanes<T> * kChains * kRounds * threads / seconds;
}

// Bytes per second when each thread sweeps back and forth over its share of `bytes`.
template <class T>
double cache_rate(int threads, Index bytes) {
  constexpr Index kWays = 8, kChunk = kWays * kLanes<T>, kTotalBytes = 256 << 20;
  const Index chunks = ceil_div(bytes, threads * kChunk * sizeof(T)), share = chunks * kChunk;
  const Index sweeps = ceil_div(kTotalBytes, share * sizeof(T));
  const Buffer buffer(checked_size(share * sizeof(T), threads));
  T* const values = reinterpret_cast<T*>(buffer.data());
  std::fill_n(values, share * threads, T(1));
  const double seconds = seconds_on_all_threads(threads, [&](int thread) {
    Vec<T> sums[kWays] = {};
    for (Index sweep = 0; sweep < sweeps; ++sweep) {
      const Index stride = sweep % 2 ? -kChunk : kChunk;
      const T* at = values + thread * share + (sweep % 2 ? share - kChunk : 0);
      for (Index chunk = 0; chunk < chunks; ++chunk, at += stride) {
        FASTRNN_UNROLL
        for (Index way = 0; way < kWays; ++way) sums[way] += load(at + way * kLanes<T>);
      }
    }
    keep(sums);
  });
  return 1.0 * sizeof(T) * share * sweeps * threads / seconds;
}

}  // namespace fastrnn::FASTRNN_ISA
