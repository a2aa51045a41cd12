// Turns the Python layer's arguments into a job and a call, and queues their work on the stream.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <limits>

#include "bindings/device_arrays.h"
#include "engine.h"
#include "runtime/memory.h"

namespace fastrnn::cuda {

struct Settings {
  Device device;
  Overrides overrides;
};

// A forward pass that can be differentiated.
struct Saved {
  Job job;
  Type type;
  py::object tape;  // Owns `job.tape`.
};

// Scratch memory is released when the call returns. The library's allocator orders its reuse
// after the work that is queued on the stream.
inline Context make_context(const DeviceArrays& arrays, py::object& tape, py::object& scratch) {
  const auto into = [&arrays](py::object& owner) {
    return [&arrays, &owner](Index bytes) {
      char* data;
      owner = arrays.allocate(data, {std::max<Index>(bytes, 1)});
      return data;
    };
  };
  return {arrays.stream(), into(tape), into(scratch)};
}

inline Sizes sequences_shape(const Job& job, Index width) {
  return job.batch_first ? Sizes{job.sequences, job.steps, width}
                         : Sizes{job.steps, job.sequences, width};
}

inline std::vector<Plan> plan_levels(const Network& network, Index sequences, int element_bytes,
                                     const Settings& settings) {
  std::vector<Shape> shapes(network.levels(), {sequences, 0, 0, element_bytes});
  for (const Layer& layer : network.layers()) {
    shapes[layer.level].units = std::max(shapes[layer.level].units, layer.units);
    ++shapes[layer.level].directions;
  }
  std::vector<Plan> plans;
  for (const Shape& shape : shapes)
    plans.push_back(make_plan(shape, settings.device, settings.overrides));
  return plans;
}

template <class S>
void read_steps(ForwardCall<S>& call, const Arguments& arguments, const DeviceArrays& arrays,
                Index steps, Index sequences) {
  using HostLengths = py::array_t<std::int64_t, py::array::c_style>;
  if (py::isinstance<HostLengths>(arguments.lengths())) {
    const auto lengths = py::reinterpret_borrow<HostLengths>(arguments.lengths());
    const auto in_range = [&](std::int64_t length) { return length >= 0 && length <= steps; };
    require(lengths.size() == sequences &&
                std::all_of(lengths.data(), lengths.data() + sequences, in_range),
            "lengths");
    call.host_lengths = lengths.data();
  } else {
    call.device_lengths = arrays.read<std::int64_t>(arguments.lengths(), {sequences}, "lengths");
  }
  call.mask = arrays.read<std::uint8_t>(arguments.mask(), {sequences, steps}, "mask");
  call.reset = arrays.read<std::uint8_t>(arguments.reset(), {sequences, steps}, "reset");
}

// See `Backend` in python/fastrnn/_call.py for what these two return.
template <class S>
py::tuple forward(const Settings& settings, const DeviceArrays& arrays, const Arguments& arguments,
                  bool batch_first, bool sequences, bool save) {
  constexpr Index kLargestAxis =
      std::numeric_limits<int>::max() - 16;  // Kernels look a few steps ahead.
  const Sizes shape = arrays.shape_of(arguments.x(), 3, "x");
  const Index steps = shape[0], batch = shape[1];
  require(steps <= kLargestAxis && batch <= kLargestAxis, "x");
  require(arguments.batch_sizes().is_none(), "batch_sizes");
  arguments.read_dropout([](py::handle) { return require(false, "dropout"), 0; });
  ForwardCall<S> call{};
  call.x = arrays.read<S>(arguments.x(), shape, "x", batch_first);
  read_steps(call, arguments, arrays, steps, batch);

  py::list finals;
  const auto shape_of = [&](py::handle w_hh) { return arrays.shape_of(w_hh, 2, "w_hh"); };
  const auto read_layer = [&](const Layer& layer, const LayerObjects& given) {
    const Index units = layer.units;
    require(layer.cell.gates == 1, "kind");
    call.layers.push_back({arrays.read<S>(given.w_ih, {units, layer.inputs}, "w_ih"),
                           arrays.read<S>(given.w_hh, {units, units}, "w_hh"),
                           arrays.read<S>(given.b_ih, {units}, "b_ih"),
                           arrays.read<S>(given.b_hh, {units}, "b_hh"),
                           arrays.read<Sum<S>>(given.h, {batch, units}, "state"), nullptr});
    finals.append(arrays.allocate(call.layers.back().final_state, {batch, units}));
  };
  const bool has_flags = call.mask || call.reset;
  Job job{arguments.read_network(shape[2], shape_of, read_layer),
          static_cast<int>(steps),
          static_cast<int>(batch),
          batch_first,
          has_flags || call.host_lengths || call.device_lengths,
          has_flags,
          save,
          arrays.index(),
          {}};
  if (checked_size(batch, job.network.widest_output()) > kLargestAxis) {
    throw py::value_error("x has too many sequences: on a GPU, B * H must be below 2^31");
  }
  job.plans = plan_levels(job.network, batch, sizeof(S), settings);

  const Index outputs = job.network.width(job.network.levels());
  const py::object y =
      sequences ? arrays.allocate(call.y, sequences_shape(job, outputs)) : py::none();
  const py::object last = arrays.allocate(call.last, {batch, outputs});
  py::object tape, scratch;
  const DeviceScope scope(job.device);
  run_forward(job, call, make_context(arrays, tape, scratch));
  return py::make_tuple(y, last, finals,
                        save ? py::cast(Saved{std::move(job), kTypeOf<S>, tape}) : py::none());
}

template <class S>
py::tuple backward(const Saved& saved, const DeviceArrays& arrays, py::handle dy,
                   py::handle dstates, bool input_grad) {
  const Job& job = saved.job;
  const Network& network = job.network;
  require(saved.type == kTypeOf<S> && job.device == arrays.index(), "saved");
  const States final_gradients(dstates);
  BackwardCall<S> call{};
  call.dy = arrays.read<S>(dy, {job.steps, job.sequences, network.width(network.levels())}, "dy",
                           job.batch_first);
  const py::object dx =
      input_grad ? arrays.allocate(call.dx, sequences_shape(job, network.width(0))) : py::none();
  py::list dinitial, dweights;
  for (const Layer& layer : network.layers()) {
    const Sizes state{job.sequences, layer.units};
    auto& results = call.layers.emplace_back();
    results.final_gradient =
        arrays.read<Sum<S>>(final_gradients[call.layers.size() - 1], state, "dstate");
    dinitial.append(arrays.allocate(results.initial_gradient, state));
    dweights.append(py::make_tuple(arrays.allocate(results.w_ih, {layer.units, layer.inputs}),
                                   arrays.allocate(results.w_hh, {layer.units, layer.units}),
                                   arrays.allocate(results.b_ih, {layer.units}),
                                   arrays.allocate(results.b_hh, {layer.units}), py::none()));
  }
  py::object no_tape, scratch;
  const DeviceScope scope(job.device);
  run_backward(job, call, make_context(arrays, no_tape, scratch));
  return py::make_tuple(dx, dinitial, dweights);
}

}  // namespace fastrnn::cuda
