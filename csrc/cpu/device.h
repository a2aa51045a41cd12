// The CPU, as core/passes.h uses it.
#pragma once

#include "core/passes.h"
#include "cpu/kernels.h"
#include "cpu/snapshots.h"

namespace fastrnn {

// The hardware as the planner is to see it. Threads are counted at each call.
struct Cpu {
  using Job = fastrnn::Job;
  using Host = fastrnn::Host;

  // Only the last axis has to be contiguous.
  static bool reads(const Array& array) {
    return array.shape.rank() == 0 || array.strides.back() == 1 || array.shape.back() == 1;
  }
  static bool reads_weight(const Array& array) { return reads(array) || array.is_column_major(); }

  template <class Body>
  static void with_type(Type type, Body body) {
    type == Type::float64 ? body(Stored<double>{}) : body(Stored<float>{});
  }

  Isa allowed_isa() const { return overrides.isa.value_or(isa); }

  Job plan(const Model& model, const Arguments& arguments) const;

  template <class T>
  void forward(Job& job, ForwardCall<Stored<T>> call, const Arguments&, Host& host) const {
    call.x.step_rows = call.y.values.step_rows = job.schedule.step_rows();
    run(job, host, [&](const Interrupted& interrupted) {
      kernels<T>(job.plan.isa).forward(job, call, interrupted);
    });
  }

  template <class T>
  void backward(const Job& job, BackwardCall<Stored<T>> call, Host& host) const {
    if (auto* const deferred = static_cast<DeferredRows*>(call.deferred)) {
      require(deferred->isa == job.plan.isa, "deferred");
      deferred->make_room(job.schedule.rows(), host);
    }
    call.dy.step_rows = call.dx.values.step_rows = job.schedule.step_rows();
    run(job, host, [&](const Interrupted& interrupted) {
      kernels<T>(job.plan.isa).backward(job, call, interrupted);
    });
  }

  // An empty sum of the gradients that are wanted, for backward passes to add to.
  std::unique_ptr<DeferredRows> defer(const Model& model, const Wanted& wanted, Host& host) const;

  // A plain copy of the weights, which both passes can read.
  std::shared_ptr<const Model> snapshot(Model model, Host& host) const {
    return take_snapshot(std::move(model), host);
  }

  // A copy in the form that the forward pass reads fastest, and the way back from it.
  std::shared_ptr<const Model> prepare(Model model, Host& host) const;
  void unprepare(const Model& model, const std::vector<WeightArrays>& into, Host& host) const;

  Isa isa;
  Index l2_bytes;
  Overrides overrides;
  Precision precision = Precision::exact;

 private:
  Isa isa_for(const Model& model) const {
    return overrides.isa.value_or(choose_isa(model.network, bytes_of(sum_type(model.type)), isa));
  }

  template <class Work>
  static void run(const Job& job, Host& host, Work work) {
    if (job.plan.brief) return work(Interrupted());
    host.run_long(
        [&](const Interrupted& asked) { work(job.interruptible ? asked : Interrupted()); });
  }
};

}  // namespace fastrnn
