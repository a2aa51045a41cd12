// Launches the recurrences of a level, forward or backward, as their plans say.
#pragma once

#include <iterator>
#include <utility>

#include "engine/stepper.cuh"
#include "kernels/persistent.cuh"

namespace fastrnn::cuda {

// `kPass` is `general` or `backward`.
template <class S, Pass kPass>
class RecurrenceLauncher {
  using Arrays = ArraysOf<S, kPass>;

  static constexpr bool kBackward = kPass == Pass::backward;

 public:
  void lay_out(Arena& arena, const Job& job) {
    Index bytes = 0;
    for (const Launch& launch : job.launches) bytes = std::max(bytes, mailbox_bytes(launch));
    mailboxes_ = arena.take<Quad>(bytes / kQuadBytes);
    stepper_.lay_out(arena, job);
  }

  // `arrays_of(index)` describes a layer.
  template <class ArraysOf>
  void run(const Job& job, Index level, ArraysOf arrays_of, const Blas& blas, Stream stream) const {
    for (const Launch& launch : job.launches) {
      if (job.sequences == 0 || job.network.layers()[launch.layers.begin].level != level) continue;
      const Level<Arrays> arrays{{arrays_of(launch.layers.begin), arrays_of(launch.layers.end - 1)},
                                 mailboxes_,
                                 launch.plan_of(kBackward).tiles};
      with_form(launch.form,
                [&](auto form) { run_form<decltype(form)::value>(launch, arrays, blas, stream); });
    }
  }

 private:
  static Layout layout_of(const Launch& launch) {
    return cuda::layout_of(kKernels[*launch.plan_of(kBackward).kernel], launch.form, sizeof(S),
                           kBackward);
  }

  static Index mailbox_bytes(const Launch& launch) {
    const Plan& plan = launch.plan_of(kBackward);
    if (!plan.kernel || kKernels[*plan.kernel].link != Link::l2) return 0;
    return launch.layers.size() * plan.groups * plan.tiles * kMailboxCopies *
           layout_of(launch).message_bytes;
  }

  template <Form kForm>
  void run_form(const Launch& chosen, const Level<Arrays>& level, const Blas& blas,
                Stream stream) const {
    const Plan& plan = chosen.plan_of(kBackward);
    const int directions = chosen.layers.size();
    if (!plan.kernel) {
      for (int i = 0; i < directions; ++i)
        stepper_.template run<kForm>(level.layers[i], blas, stream);
      return;
    }
    fill(mailboxes_, kEmptyWord & 0xff, mailbox_bytes(chosen), stream);
    const Layout layout = layout_of(chosen);
    const Grid grid{plan.groups * layout.blocks,
                    directions,
                    layout.threads,
                    layout.shared_bytes(plan.tiles),
                    layout.link == Link::cluster ? layout.blocks : 1,
                    layout.link == Link::l2};
    const Function function = function_among<kForm>(std::make_index_sequence<std::size(kKernels)>(),
                                                    *plan.kernel, pass_of(plan, level));
    launch(function, grid, level, stream);
  }

  static Pass pass_of([[maybe_unused]] const Plan& plan,
                      [[maybe_unused]] const Level<Arrays>& level) {
    if constexpr (kBackward) {
      return Pass::backward;
    } else if (level.layers[0].is_plain() && level.layers[1].is_plain()) {
      return plan.fuses_input ? Pass::plain_fused : Pass::plain;
    } else {
      return plan.fuses_input ? Pass::general_fused : Pass::general;
    }
  }

  using Function = void (*)(Level<Arrays>);

  template <Form kForm, std::size_t... kIndices>
  static Function function_among(std::index_sequence<kIndices...>, int index, Pass pass) {
    const Function functions[] = {function_of<kForm, kIndices>(pass)...};
    return functions[index];
  }

  // Nothing is compiled for a kernel that does not serve this form and type; the planner never
  // picks one.
  template <Form kForm, std::size_t kIndex>
  static Function function_of([[maybe_unused]] Pass pass) {
    constexpr Kernel kKernel = kKernels[kIndex];
    if constexpr (!kKernel.serves(kForm, sizeof(S))) {
      return nullptr;
    } else {
      constexpr Layout kLayout = cuda::layout_of(kKernel, kForm, sizeof(S), kBackward);
      if constexpr (kLayout.has_plain_pass() && !kBackward) {
        if (pass == Pass::plain) return compiled<kForm, kIndex, Pass::plain>();
      }
      if constexpr (kLayout.can_fuse && !kBackward) {
        if (pass == Pass::plain_fused) return compiled<kForm, kIndex, Pass::plain_fused>();
        if (pass == Pass::general_fused) return compiled<kForm, kIndex, Pass::general_fused>();
      }
      return compiled<kForm, kIndex, kPass>();
    }
  }

  template <Form kForm, std::size_t kIndex, Pass kOwnPass>
  static Function compiled() {
    constexpr Kernel kKernel = kKernels[kIndex];
    return run_persistent<S, kForm, kOwnPass, kKernel.family, kKernel.link, kKernel.width,
                          kKernel.blocks>;
  }

  Quad* mailboxes_;
  Stepper<S, kPass> stepper_;
};

}  // namespace fastrnn::cuda
