#include "cpu/device.h"

#include "cpu/snapshots.h"

namespace fastrnn {

Job Cpu::plan(const Model& model, const Arguments& arguments, int threads) const {
  Job job(model, arguments);
  Overrides choices = overrides;
  if (model.packed) {
    choices.isa = static_cast<const PackedModel*>(model.packed.get())->isa;
    choices.pack = true;
  }
  job.plan = make_plan(job.network, job.schedule, bytes_of(model.type), job.save,
                       {isa, threads, l2_bytes}, choices);
  job.schedule.deal(job.plan.teams, job.plan.group_size);
  return job;
}

std::shared_ptr<const Model> Cpu::snapshot(const Model& model, Host& host) const {
  return take_snapshot(model, host);
}

// The packed biases are summed, so the model keeps them as they were given too.
std::shared_ptr<const Model> Cpu::prepare(const Model& model, Host& host) const {
  const auto prepared = copy_of(model, /*matrices=*/false, host);
  const Isa chosen = overrides.isa.value_or(choose_isa(model.network, bytes_of(model.type), isa));
  with_type(model.type, [&]<class T>(T) {
    host.run_long([&](const Interrupted&) { prepared->packed = kernels<T>(chosen).pack(model); });
  });
  return prepared;
}

}  // namespace fastrnn
