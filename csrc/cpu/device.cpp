#include "cpu/device.h"

namespace fastrnn {
namespace {

const PackedModel* packed_of(const Model& model) {
  return static_cast<const PackedModel*>(model.packed.get());
}

// A cycle for each byte, since the memory is fresh.
double packing_cycles(const Model& model) {
  return model.network.weight_count() * bytes_of(sum_type(model.type));
}

}  // namespace

Job Cpu::plan(const Model& model, const Arguments& arguments) const {
  Job job(model, arguments);
  require(precision != Precision::int8 || (model.packed && !job.save), "precision");
  job.plan = make_plan(job.network, job.schedule, bytes_of(sum_type(model.type)), job.save,
                       precision, packed_of(model), {isa, usable_threads, l2_bytes}, overrides);
  job.schedule.deal(job.plan.teams, job.plan.group_size);
  return job;
}

std::unique_ptr<DeferredRows> Cpu::defer(const Model& model, const Wanted& wanted,
                                         Host& host) const {
  std::unique_ptr<DeferredRows> deferred;
  // Autograd would copy a gradient whose layout is not its weight's, which outlasts a few steps.
  std::vector<WeightArrays> results = allocate_weights(model, host, wanted, /*for_sums=*/true);
  with_type(model.type, [&]<class T>(Stored<T>) {
    deferred = kernels<T>(isa_for(model)).defer(model, std::move(results));
  });
  return deferred;
}

// The packed biases are summed, so the model keeps them as they were given too.
std::shared_ptr<const Model> Cpu::prepare(Model model, Host& host) const {
  const auto prepared = copy_of(model, /*matrices=*/false, host);
  with_type(model.type, [&]<class T>(Stored<T>) {
    run_lasting(packing_cycles(model), host, [&] {
      prepared->packed =
          kernels<T>(isa_for(model)).pack(model, choose_format(precision, isa_for(model)));
    });
  });
  return prepared;
}

void Cpu::unprepare(const Model& model, const std::vector<WeightArrays>& into, Host& host) const {
  require(bool(model.packed), "weights");
  with_type(model.type, [&]<class T>(Stored<T>) {
    run_lasting(packing_cycles(model), host,
                [&] { kernels<T>(packed_of(model)->isa).unpack(model, into); });
  });
}

}  // namespace fastrnn
