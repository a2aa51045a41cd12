// Launches the recurrences of a level, forward or backward, as their plans say.
#pragma once

#include <iterator>
#include <utility>

#include "engine/stepper.cuh"
#include "kernels/persistent.cuh"
#include "kernels/scalar_product.cuh"
#include "kernels/tensor_product.cuh"

namespace fastrnn::cuda {

template <class S, template <class, Form> class LaneOf>
class RecurrenceLauncher {
  using Arrays = typename LaneOf<S, Form::elman>::Arrays;

 public:
  void lay_out(Arena& arena, const Job& job) {
    Index blocks = 0;
    for (const Launch& launch : job.launches) {
      if (uses_l2(launch.plan)) blocks = std::max(blocks, blocks_of(launch));
    }
    mailboxes_ = {arena.take<std::uint32_t>(blocks * Mailboxes::kFlagStride),
                  arena.take<char>(blocks * 2 * Mailboxes::kMostBytesPerBlock)};
    stepper_.lay_out(arena, job);
  }

  // `arrays_of(index)` describes a layer.
  template <class ArraysOf>
  void run(const Job& job, Index level, ArraysOf arrays_of, const Blas& blas, Stream stream) const {
    for (const Launch& launch : job.launches) {
      if (job.sequences == 0 || job.network.layers()[launch.layers.begin].level != level) continue;
      const Level<Arrays> arrays{{arrays_of(launch.layers.begin), arrays_of(launch.layers.end - 1)},
                                 mailboxes_};
      with_form(launch.form,
                [&](auto form) { run_form<decltype(form)::value>(launch, arrays, blas, stream); });
    }
  }

 private:
  static bool uses_l2(const Plan& plan) {
    return plan.kernel && kKernels[*plan.kernel].link == Link::l2;
  }
  static Index blocks_of(const Launch& launch) {
    return launch.layers.size() * launch.plan.groups * kKernels[*launch.plan.kernel].blocks;
  }

  template <Form kForm>
  void run_form(const Launch& launch, const Level<Arrays>& level, const Blas& blas,
                Stream stream) const {
    if (!launch.plan.kernel) {
      for (Index i = 0; i < launch.layers.size(); ++i)
        stepper_.template run<kForm>(level.layers[i], blas, stream);
      return;
    }
    if (uses_l2(launch.plan))
      clear(mailboxes_.flags, blocks_of(launch) * Mailboxes::kFlagStride * sizeof(std::uint32_t),
            stream);
    launch_one_of<kForm>(std::make_index_sequence<std::size(kKernels)>(), launch, level, stream);
  }

  template <Form kForm, std::size_t... kIndices>
  static void launch_one_of(std::index_sequence<kIndices...>, const Launch& launch,
                            const Level<Arrays>& level, Stream stream) {
    constexpr void (*kLaunchers[])(const Launch&, const Level<Arrays>&,
                                   Stream) = {launch_kernel<kForm, kIndices>...};
    kLaunchers[*launch.plan.kernel](launch, level, stream);
  }

  // Compiles to nothing for a kernel that does not serve this form and type; the planner never
  // picks one.
  template <Form kForm, std::size_t kIndex>
  static void launch_kernel([[maybe_unused]] const Launch& chosen,
                            [[maybe_unused]] const Level<Arrays>& level,
                            [[maybe_unused]] Stream stream) {
    constexpr Kernel kKernel = kKernels[kIndex];
    if constexpr (kKernel.serves(kForm, sizeof(S))) {
      using Lane = LaneOf<S, kForm>;
      using Product =
          std::conditional_t<kKernel.family == Family::scalar,
                             ScalarProduct<Lane, kKernel.link, kKernel.width, kKernel.blocks>,
                             TensorProduct<Lane, kKernel.link, kKernel.width, kKernel.blocks>>;
      static_assert(sizeof(typename Product::Shared) <= kKernel.shared_bytes());
      const Grid grid{chosen.plan.groups * kKernel.blocks,
                      static_cast<int>(chosen.layers.size()),
                      Product::kThreads,
                      sizeof(typename Product::Shared),
                      kKernel.link == Link::cluster ? kKernel.blocks : 1,
                      kKernel.link == Link::l2};
      launch(run_persistent<Lane, Product>, grid, level, stream);
    }
  }

  Mailboxes mailboxes_;
  Stepper<S, LaneOf> stepper_;
};

}  // namespace fastrnn::cuda
