// The warps that bring a factor from global memory into slabs.
#pragma once

#include "bulk/slab.cuh"
#include "bulk/window.cuh"
#include "kernels/alignment.cuh"
#include "kernels/numbers.cuh"

namespace fastrnn::cuda::bulk {

constexpr unsigned kFeedersPerSide = 2 * kWarp;

// A thread's share of each stage of a factor in turn. Zeros stand for what is beyond its edges.
template <int kBreadth, bool kDepthRunsDown>
class Feeder {
  using Target = Slab<kBreadth, kDepthRunsDown>;

 public:
  FASTRNN_DEVICE explicit Feeder(const Factor& factor)
      : next_(factor.data + Index{first_row()} * factor.stride + column()),
        stride_(factor.stride),
        rows_left_((kDepthRunsDown ? factor.depth : factor.breadth) - first_row()),
        columns_left_((kDepthRunsDown ? factor.breadth : factor.depth) - column()),
        in_quads_(is_aligned_for<Quad>(next_) && stride_ % 4 == 0 && columns_left_ % 4 == 0) {
    fetch();
  }

  // The next stage's loads are in flight while the thread waits for a free slab.
  FASTRNN_DEVICE void feed(Target& slab) {
    FASTRNN_UNROLL
    for (int i = 0; i < kQuads; ++i) slab.store(quads_[i], first_row() + i * kRowsAtOnce, column());
    next_ += kStageDepth * std::uint64_t{kDepthRunsDown ? stride_ : 1};
    (kDepthRunsDown ? rows_left_ : columns_left_) -= kStageDepth;
    fetch();
  }

 private:
  static constexpr unsigned kThreadsPerRow = Target::kColumns / 4;
  static constexpr int kRowsAtOnce = kFeedersPerSide / kThreadsPerRow;
  static constexpr int kQuads = Target::kRows / kRowsAtOnce;

  // Half a warp stores at once. Where it spans two rows, it takes two that share no bank.
  static FASTRNN_DEVICE int first_row() {
    const unsigned turn = thread_index() % kFeedersPerSide / kThreadsPerRow;
    return kRowsAtOnce == 8 ? turn % 2 * 4 + turn / 2 : turn;
  }
  static FASTRNN_DEVICE int column() { return thread_index() % kThreadsPerRow * 4; }

  FASTRNN_DEVICE void fetch() {
    const auto source = [&](int i) { return next_ + std::uint64_t{stride_} * (i * kRowsAtOnce); };
    const auto exists = [&](int i, int j) {
      return i * kRowsAtOnce < (j < columns_left_ ? rows_left_ : 0);
    };
    if (in_quads_) {
      FASTRNN_UNROLL
      for (int i = 0; i < kQuads; ++i)
        quads_[i] = exists(i, 0) ? *reinterpret_cast<const Quad*>(source(i)) : Quad{};
    } else {
      FASTRNN_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        FASTRNN_UNROLL
        for (int j = 0; j < 4; ++j) quads_[i].values[j] = exists(i, j) ? source(i)[j] : 0;
      }
    }
  }

  const float* next_;
  unsigned stride_;
  int rows_left_, columns_left_;
  bool in_quads_;
  Quad quads_[kQuads];
};

}  // namespace fastrnn::cuda::bulk
