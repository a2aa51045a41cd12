// Launches the recurrence of one level, forward or backward, as its plan says.
#pragma once

#include <iterator>
#include <utility>

#include "blas.h"
#include "engine.h"
#include "kernels/persistent.cuh"
#include "kernels/scalar_product.cuh"
#include "kernels/stepwise.cuh"
#include "kernels/tensor_product.cuh"
#include "platform/launch.cuh"
#include "runtime/memory.h"

namespace fastrnn::cuda {

inline Grid plain_grid(Index elements, int rows = 1) {
  return {ceil_div(elements, kPlainThreads), rows, kPlainThreads};
}

template <class Lane>
class RecurrenceLauncher {
  using S = typename Lane::Stored;

 public:
  void lay_out(Arena& arena, const Job& job) {
    Index groups = 0, blocks = 0, lanes = 0;
    for (const Layer& layer : job.network.layers()) {
      const Plan& plan = job.plans[layer.level];
      if (!plan.kernel) {
        lanes = std::max(lanes, job.sequences * layer.units);
      } else if (kKernels[*plan.kernel].link == Link::l2) {  // With room for two directions.
        groups = std::max(groups, 2 * plan.groups);
        blocks = std::max(blocks, 2 * plan.groups * kKernels[*plan.kernel].blocks);
      }
    }
    flag_count_ = blocks * Mailboxes::kFlagStride;
    mailboxes_ = {arena.take<std::uint32_t>(flag_count_),
                  arena.take<char>(groups * 2 * kMostSharedBytes)};
    stepwise_ = {arena.take<S>(lanes), arena.take<Sum<S>>(lanes),
                 arena.take<typename Lane::Carried>(lanes)};
  }

  void run(const Plan& plan, const typename Lane::Arrays* layers, int directions, const Blas& blas,
           Stream stream) const {
    if (layers[0].schedule.sequences == 0) return;
    if (!plan.kernel) {
      for (int i = 0; i < directions; ++i) run_stepwise(layers[i], blas, stream);
      return;
    }
    if (kKernels[*plan.kernel].link == Link::l2)
      clear(mailboxes_.flags, flag_count_ * sizeof(std::uint32_t), stream);
    const Level<Lane> level{{layers[0], layers[directions - 1]}, mailboxes_};
    launch_one_of(std::make_index_sequence<std::size(kKernels)>(), plan, level, directions, stream);
  }

 private:
  void run_stepwise(const typename Lane::Arrays& layer, const Blas& blas, Stream stream) const {
    const Index sequences = layer.schedule.sequences;
    const Operand weights = operand(layer.w_hh, layer.units, layer.units);
    for (int step = OneStep<Lane>::kStart; step < layer.schedule.steps + Lane::kExtraSteps;
         ++step) {
      if (step != OneStep<Lane>::kStart) {
        blas.multiply(stepwise_.sums, operand(stepwise_.operands, sequences, layer.units),
                      Lane::kTransposed ? weights : weights.transpose());
      }
      launch(run_one_step<Lane>, plain_grid(sequences * layer.units),
             OneStep<Lane>{layer, stepwise_, step}, stream);
    }
  }

  template <std::size_t... kIndices>
  static void launch_one_of(std::index_sequence<kIndices...>, const Plan& plan,
                            const Level<Lane>& level, int directions, Stream stream) {
    constexpr void (*kLaunchers[])(Index, const Level<Lane>&, int,
                                   Stream) = {launch_kernel<kIndices>...};
    kLaunchers[*plan.kernel](plan.groups, level, directions, stream);
  }

  // Compiles to nothing for a kernel that does not serve this type; the planner never picks one.
  template <std::size_t kIndex>
  static void launch_kernel([[maybe_unused]] Index groups,
                            [[maybe_unused]] const Level<Lane>& level,
                            [[maybe_unused]] int directions, [[maybe_unused]] Stream stream) {
    constexpr Kernel kKernel = kKernels[kIndex];
    if constexpr (kKernel.serves(sizeof(S))) {
      using Product =
          std::conditional_t<kKernel.family == Family::scalar,
                             ScalarProduct<S, kKernel.link, kKernel.width, kKernel.blocks>,
                             TensorProduct<S, kKernel.link, kKernel.width, kKernel.blocks>>;
      const Grid grid{groups * kKernel.blocks,
                      directions,
                      Product::kThreads,
                      sizeof(typename Product::Shared),
                      kKernel.link == Link::cluster ? kKernel.blocks : 1,
                      kKernel.link == Link::l2};
      launch(run_persistent<Lane, Product>, grid, level, stream);
    }
  }

  Mailboxes mailboxes_;
  Index flag_count_;
  StepwiseArrays<Lane> stepwise_;
};

}  // namespace fastrnn::cuda
