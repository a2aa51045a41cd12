// The kernels that keep w_hh on the chip for a whole sequence.
#pragma once

#include "kernels/scalar_steps.cuh"
#include "kernels/tensor_steps.cuh"

namespace fastrnn::cuda {

// The rows of the grid are the directions of one level.
template <class Arrays>
struct Level {
  Arrays layers[2];
  Quad* mailboxes;  // For the L2 link.
  int tiles;

  // This block's layer. To select each word leaves it in a register. By an index, it would be
  // loaded again at each use.
  FASTRNN_DEVICE Arrays own_layer() const {
    constexpr int kWords = sizeof(Arrays) / 8;
    std::uint64_t words[2][kWords];
    memcpy(words, layers, sizeof(layers));
    FASTRNN_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const std::uint64_t first = pinned(words[0][i]), second = pinned(words[1][i]);
      words[0][i] = grid_row() == 0 ? first : second;
    }
    Arrays layer;
    memcpy(&layer, words[0], sizeof(layer));
    return layer;
  }
};

template <class S, Form kForm, Pass kPass, Family kFamily, Link kLink, int kWidth, int kBlocks>
using StepsOf = std::conditional_t<kFamily == Family::scalar,
                                   ScalarSteps<LaneOf<S, kForm, kPass>, kLink, kWidth, kBlocks>,
                                   TensorSteps<LaneOf<S, kForm, kPass>, kLink, kWidth, kBlocks>>;

template <class Steps, class S>
constexpr bool kIsCompiled = is_compiled(Steps::kLayout, kTypeOf<S>, kArchitecture);

// tools/sass reads these arguments from a kernel's name.
template <class S, Form kForm, Pass kPass, Family kFamily, Link kLink, int kWidth, int kBlocks>
FASTRNN_KERNEL((StepsOf<S, kForm, kPass, kFamily, kLink, kWidth, kBlocks>::kThreads))
run_persistent([[maybe_unused]] FASTRNN_ARGUMENT Level<ArraysOf<S, kPass>> level) {
  using Steps = StepsOf<S, kForm, kPass, kFamily, kLink, kWidth, kBlocks>;
  if constexpr (kIsCompiled<Steps, S>) Steps::run(level.own_layer(), level.mailboxes, level.tiles);
}

}  // namespace fastrnn::cuda
