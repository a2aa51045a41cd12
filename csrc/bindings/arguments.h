// Reads the arguments of a call on the CPU into a job and a call.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings/arrays.h"

namespace fastrnn {

// The hardware as the planner is to see it. Threads are counted at each call.
struct Settings {
  Isa isa;
  Index l2_bytes;
  Overrides overrides;

  Isa allowed_isa() const { return overrides.isa.value_or(isa); }
};

inline bool is_single(const Arguments& arguments) {
  return py::isinstance<py::array_t<float, 0>>(arguments.x());
}

inline Batch read_batch(const Arguments& arguments, Index steps, Index sequences) {
  const Batch batch{steps, sequences,
                    read_vector<std::int64_t>(arguments.lengths(), sequences, "lengths"),
                    read_matrix<std::uint8_t>(arguments.mask(), sequences, steps, "mask"),
                    read_matrix<std::uint8_t>(arguments.reset(), sequences, steps, "reset")};
  checked_size(steps + 1, sequences);
  for (Index i = 0; batch.lengths && i < sequences; ++i) {
    require(batch.lengths[i] >= 0 && batch.lengths[i] <= steps && !batch.mask, "lengths");
  }
  return batch;
}

// Also fills in the inputs of `call`.
template <class T>
Job read_job(const Arguments& arguments, ForwardCall<T>& call, int threads,
             const Settings& settings) {
  const py::array x = checked_array<T>(arguments.x(), {kAnySize, kAnySize, kAnySize}, "x");
  const Index steps = x.shape(0), sequences = x.shape(1), inputs = x.shape(2);
  const auto rows_of = [](py::handle w_hh) {
    return checked_array<T>(w_hh, {kAnySize, kAnySize}, "w_hh").shape(0);
  };
  const auto read_layer = [&](const Layer& layer, const LayerObjects& given) {
    call.layers.push_back({{read_matrix<T>(given.w_ih, layer.units, layer.inputs, "w_ih"),
                            read_matrix<T>(given.w_hh, layer.units, layer.units, "w_hh"),
                            read_vector<T>(given.b_ih, layer.units, "b_ih"),
                            read_vector<T>(given.b_hh, layer.units, "b_hh")},
                           read_matrix<T>(given.state, sequences, layer.units, "state"),
                           {}});
  };
  Job job{arguments.read_network(inputs, rows_of, read_layer),
          Schedule(read_batch(arguments, steps, sequences)),
          {},
          {}};
  call.x = read_sequences<T>(x, job.schedule, inputs, "x");
  job.plan = make_plan(job.network, job.schedule, sizeof(T), call.save,
                       {settings.isa, threads, settings.l2_bytes}, settings.overrides);
  return job;
}

}  // namespace fastrnn
