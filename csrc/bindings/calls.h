// Turns the Python layer's arguments into a job and a call, and runs them without the GIL.
#pragma once

#include <memory>

#include "bindings/arrays.h"
#include "cpu/engine.h"
#include "runtime/threads.h"

namespace fastrnn {

// The hardware as the planner is to see it. Threads are counted at each call.
struct Settings {
  Isa isa;
  Index l2_bytes;
  Overrides overrides;

  Isa allowed_isa() const { return overrides.isa.value_or(isa); }
};

// A forward pass that can be differentiated.
struct Saved {
  Job job;
  bool is_double, batch_first;
};

template <class T>
Network read_layers(const py::tuple& layers, const py::tuple& states, Index sequences, Index inputs,
                    ForwardCall<T>& call) {
  enum Field { kInputWeights, kRecurrentWeights, kInputBias, kRecurrentBias, kActivation, kReverse, kBeside, kFields };
  require(!layers.empty() && layers.size() == states.size(), "layers");
  Network network(inputs);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto fields = layers[i].cast<py::tuple>();
    require(fields.size() == kFields && py::isinstance<py::tuple>(layers[i]), "layers");
    const auto field = [&](Field index) { return py::handle(PyTuple_GET_ITEM(fields.ptr(), index)); };
    const Index units = checked_array<T>(field(kInputWeights), {kAnySize, kAnySize}, "w_ih").shape(0);
    const int activation = field(kActivation).template cast<int>();
    require(inputs > 0 && units > 0 && !field(kRecurrentWeights).is_none(), "layers");
    require(activation >= 0 && activation <= static_cast<int>(Activation::identity), "activation");
    const Matrix<const T> state = read_matrix<T>(states[i], sequences, units, "state");
    const Layer& layer = network.add(units, static_cast<Activation>(activation), field(kReverse).template cast<bool>(), bool(state), field(kBeside).template cast<bool>());
    call.layers.push_back({{read_matrix<T>(field(kInputWeights), units, layer.inputs, "w_ih"),
                            read_matrix<T>(field(kRecurrentWeights), units, units, "w_hh"),
                            read_vector<T>(field(kInputBias), units, "b_ih"),
                            read_vector<T>(field(kRecurrentBias), units, "b_hh")},
                           state,
                           {}});
  }
  return network;
}

inline Batch read_batch(Index steps, Index sequences, py::handle lengths, py::handle mask, py::handle reset) {
  const Batch batch{steps, sequences, read_vector<std::int64_t>(lengths, sequences, "lengths"),
                    read_matrix<std::uint8_t>(mask, sequences, steps, "mask"),
                    read_matrix<std::uint8_t>(reset, sequences, steps, "reset")};
  checked_size(steps, sequences);
  for (Index i = 0; batch.lengths && i < sequences; ++i) {
    require(batch.lengths[i] >= 0 && batch.lengths[i] <= steps && !batch.mask, "lengths");
  }
  return batch;
}

// Everything up to the plan. x is [T, B, I]; masks are [B, T].
template <class T>
Job read_job(py::handle x, const py::tuple& layers, const py::tuple& states, py::handle lengths,
             py::handle mask, py::handle reset, int threads, const Settings& settings, ForwardCall<T>& call) {
  const py::array input = checked_array<T>(x, {kAnySize, kAnySize, kAnySize}, "x");
  Job job{read_layers(layers, states, input.shape(1), input.shape(2), call),
          Schedule(read_batch(input.shape(0), input.shape(1), lengths, mask, reset)), {}, {}};
  job.plan = make_plan(job.network, job.schedule, sizeof(T), call.save, {settings.isa, threads, settings.l2_bytes}, settings.overrides);
  return job;
}

template <class T>
Plan plan_only(py::handle x, const py::tuple& layers, const py::tuple& states, py::handle lengths,
             py::handle mask, py::handle reset, bool save, int threads, const Settings& settings) {
  ForwardCall<T> call{{}, {}, {}, save};
  return read_job(x, layers, states, lengths, mask, reset, threads, settings, call).plan;
}

// Returns [y, saved, each layer's final state]. `batch_first` concerns y and dx alone.
template <class T>
py::list forward(py::handle x, const py::tuple& layers, const py::tuple& states, py::handle lengths,
                 py::handle mask, py::handle reset, bool batch_first, bool sequences, bool save,
                 const Settings& settings) {
  ForwardCall<T> call{{}, {}, {}, save};
  Job job = read_job(x, layers, states, lengths, mask, reset, thread_limit(), settings, call);
  job.schedule.deal(job.plan.teams, job.plan.group_size);
  const Network& network = job.network;

  py::list results;
  call.x = read_sequences<T>(x, job.schedule, network.width(0), "x");
  if (sequences) {
    call.y = add_sequences<T>(results, job.schedule, network.width(network.levels()), batch_first);
  } else {
    results.append(py::none());
  }
  results.append(py::none());
  for (std::size_t i = 0; i < call.layers.size(); ++i) {
    call.layers[i].final_state = add_matrix<T>(results, job.schedule.sequences(), network.layers()[i].units);
  }
  {
    const py::gil_scoped_release release;
    engine<T>(job.plan.isa).forward(job, call);
  }
  if (save) results[1] = Saved{std::move(job), std::is_same_v<T, double>, batch_first};
  return results;
}

// Returns [dx, then for each layer the gradients of w_ih, w_hh, b_ih, b_hh and the initial state].
template <class T>
py::list backward(const Saved& saved, py::handle dy, const py::tuple& dstates, bool input_grad) {
  const auto& [network, schedule, plan, tape] = saved.job;
  require(dstates.size() == network.layers().size(), "dstate");
  BackwardCall<T> call{read_sequences<T>(dy, schedule, network.width(network.levels()), "dy"), {}, {}};
  py::list results;
  if (input_grad) {
    call.dx = add_sequences<T>(results, schedule, network.width(0), saved.batch_first);
  } else {
    results.append(py::none());
  }
  for (std::size_t i = 0; i < dstates.size(); ++i) {
    const Index inputs = network.layers()[i].inputs, units = network.layers()[i].units;
    call.layers.push_back({{add_matrix<T>(results, units, inputs), add_matrix<T>(results, units, units),
                            add_vector<T>(results, units), add_vector<T>(results, units)},
                           read_matrix<T>(dstates[i], schedule.sequences(), units, "dstate"),
                           add_matrix<T>(results, schedule.sequences(), units)});
  }
  {
    const py::gil_scoped_release release;
    engine<T>(plan.isa).backward(saved.job, call);
  }
  return results;
}

}  // namespace fastrnn
