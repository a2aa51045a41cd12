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
    fetch<0>(), fetch<1>();
  }

  // Each half is fetched again as soon as it is stored, so some loads are always in flight.
  FASTRNN_DEVICE void feed(Target& slab) {
    next_ += kStageDepth * std::uint64_t{kDepthRunsDown ? stride_ : 1};
    (kDepthRunsDown ? rows_left_ : columns_left_) -= kStageDepth;
    store<0>(slab), fetch<0>();
    store<1>(slab), fetch<1>();
  }

 private:
  static constexpr unsigned kThreadsPerRow = Target::kColumns / 4;
  static constexpr int kRowsAtOnce = kFeedersPerSide / kThreadsPerRow;
  static constexpr int kQuads = Target::kRows / kRowsAtOnce / 2;  // In each half.

  // Half a warp stores at once. Where it spans two rows, it takes two that share no bank.
  static FASTRNN_DEVICE int first_row() {
    const unsigned turn = thread_index() % kFeedersPerSide / kThreadsPerRow;
    return kRowsAtOnce == 8 ? turn % 2 * 4 + turn / 2 : turn;
  }
  static FASTRNN_DEVICE int column() { return thread_index() % kThreadsPerRow * 4; }

  static FASTRNN_DEVICE int rows_below(int half, int quad) {
    return (half * kQuads + quad) * kRowsAtOnce;
  }

  template <int kHalf>
  FASTRNN_DEVICE void fetch() {
    const auto for_each_row = [&](auto load) {
      const int rows = columns_left_ > 0 ? rows_left_ : 0;
      FASTRNN_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        const int row = rows_below(kHalf, i);
        quads_[kHalf][i] = row < rows ? load(next_ + std::uint64_t{stride_} * row) : Quad{};
      }
    };
    if (in_quads_)
      return for_each_row([](const float* from) { return *reinterpret_cast<const Quad*>(from); });
    for_each_row([&](const float* from) {
      const auto at = [&](int j) { return j < columns_left_ ? from[j] : 0; };
      return Quad{{from[0], at(1), at(2), at(3)}};
    });
  }

  template <int kHalf>
  FASTRNN_DEVICE void store(Target& slab) const {
    FASTRNN_UNROLL
    for (int i = 0; i < kQuads; ++i)
      slab.store(quads_[kHalf][i], first_row() + rows_below(kHalf, i), column());
  }

  const float* next_;
  unsigned stride_;
  int rows_left_, columns_left_;
  bool in_quads_;
  Quad quads_[2][kQuads];
};

}  // namespace fastrnn::cuda::bulk
