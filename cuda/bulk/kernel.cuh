// The kernel for a level's float32 products. Each block takes one tile of one piece of a product.
//
// Its last warps feed a stage of each factor into shared memory while the others multiply the stage
// before. With a role each, the multiplying warps never wait for global memory, and the hardware
// fits the splitting between their instructions, which the compiler does badly.
#pragma once

#include "bulk/feeder.cuh"
#include "bulk/tile.cuh"
#include "kernels/tasks.cuh"

namespace fastrnn::cuda::bulk {

using CutProducts = Tasks<CutProduct, kMostProducts>;

template <int kShape>
class Block {
  static constexpr int kWarpsDown = kTileShapes[kShape].warps_down;
  static constexpr int kWarpsAcross = kTileShapes[kShape].warps_across;
  static constexpr int kMultipliers = kWarpsDown * kWarpsAcross * kWarp;

 public:
  static constexpr int kSize = kTileShapes[kShape].size;
  static constexpr int kThreads = kMultipliers + 2 * kFeedersPerSide;
  using Shared = Slabs<kSize>[2];  // For each side.

  static FASTRNN_DEVICE void run(const Window& window) {
    if (const unsigned first = uniform_warp_index() * kWarp; first >= kMultipliers) {
      const Side side = first < kMultipliers + kFeedersPerSide ? kA : kB;
      return window.depth_runs_down(side) ? feed<true>(window, side) : feed<false>(window, side);
    }
    Tile tile;
    const int stages = window.stages(0) + window.stages(1);
    if (window.depth_runs_down(kA)) {
      multiply<true, true>(tile, stages);
    } else if (window.depth_runs_down(kB)) {
      multiply<false, true>(tile, stages);
    } else {
      multiply<false, false>(tile, stages);
    }
    tile.store(window);
  }

 private:
  using Tile = WarpTile<kSize, kWarpsDown, kWarpsAcross>;
  static_assert(kStageDepth == 2 * kSquare && kMultipliers % kFeedersPerSide == 0);

  template <bool kDepthRunsDown>
  static FASTRNN_DEVICE auto& slab(Side side, unsigned stage) {
    return shared_memory<Shared>()[side].template of_stage<kDepthRunsDown>(stage);
  }

  // Past this, one stage has been written and the stage before it has been read.
  static FASTRNN_DEVICE void hand_over() { sync_roles<kThreads>(); }

  template <bool kDepthRunsDown>
  static FASTRNN_DEVICE void feed(const Window& window, Side side) {
    FASTRNN_DO_NOT_UNROLL
    for (int term = 0, stage = 0; term < kTerms; ++term) {
      Feeder<kSize, kDepthRunsDown> feeder(window.factor(term, side));
      FASTRNN_DO_NOT_UNROLL
      for (const int end = stage + window.stages(term); stage < end; ++stage) {
        feeder.feed(slab<kDepthRunsDown>(side, stage));
        hand_over();
      }
    }
  }

  // A warp meets the others with operands in hand, so that the tensor cores resume at once.
  template <bool kDownA, bool kDownB>
  static FASTRNN_DEVICE void multiply(Tile& tile, unsigned stages) {
    if (stages > 0) hand_over();
    FASTRNN_DO_NOT_UNROLL
    for (unsigned stage = 0; stage < stages; ++stage) {
      const auto& a = slab<kDownA>(kA, stage);
      const auto& b = slab<kDownB>(kB, stage);
      tile.multiply(Tile::load(a, b, 0));
      const auto second_half = Tile::load(a, b, kSquare);
      if (stage + 1 < stages) hand_over();
      tile.multiply(second_half);
    }
  }
};

template <int kShape>
FASTRNN_KERNEL_WITH_ROLES(Block<kShape>::kThreads)
multiply_tiles(FASTRNN_ARGUMENT CutProducts products) {
  if constexpr (kTensorCoresTake<BFloat16>) {
    const auto [product, block] = products.share_of(block_index());
    Block<kShape>::run(Window(product, block, Block<kShape>::kSize));
  }
}

}  // namespace fastrnn::cuda::bulk
