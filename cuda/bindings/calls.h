// Turns the Python layer's arguments into a job and a call, and queues their work on the stream.
#pragma once

#include "bindings/batch.h"
#include "bindings/gil.h"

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

// The owners of a call's memory. All but a saved tape is released when the call returns. The
// library's allocator orders its reuse after the work that is queued on the stream.
struct CallMemory {
  py::object tape, scratch, blas_workspace;
};

inline Context make_context(const DeviceArrays& arrays, CallMemory& memory) {
  const auto into = [&arrays](py::object& owner) {
    return [&arrays, &owner](Index bytes) {
      char* data;
      owner = arrays.allocate(data, {std::max<Index>(bytes, 1)});
      return data;
    };
  };
  const auto blas_workspace = [&](Index bytes) {
    char* data;
    memory.blas_workspace = arrays.blas_workspace(data, std::max<Index>(bytes, 1));
    return data;
  };
  // The work ahead in the queue may need the GIL: a stream can call back into Python.
  const auto may_block = [](const std::function<void()>& launches) {
    without_gil([&](const Interrupted&) { launches(); });
  };
  return {arrays.stream(), into(memory.tape), into(memory.scratch), blas_workspace, may_block};
}

template <class Value>
State<const Value> read_state(const DeviceArrays& arrays, const Layer& layer, Index sequences,
                              py::handle h, py::handle c, const char* name) {
  return {arrays.read<Value>(h, {sequences, layer.outputs}, name),
          arrays.read<Value>(c, {sequences, layer.units}, name)};
}

// Appends its arrays to a flattened state.
template <class Value>
State<Value> allocate_state(const DeviceArrays& arrays, const Layer& layer, Index sequences,
                            py::list& flat) {
  State<Value> state{};
  flat.append(arrays.allocate(state.h, {sequences, layer.outputs}));
  if (layer.has_c()) flat.append(arrays.allocate(state.c, {sequences, layer.units}));
  return state;
}

// See `Backend` in python/fastrnn/_call.py for what these two return.
template <class S>
py::tuple forward(const Settings& settings, const DeviceArrays& arrays, const Arguments& arguments,
                  bool batch_first, bool sequences, bool save) {
  ForwardCall<S> call{};
  const Sizes shape = arrays.shape_of(arguments.x(), "x");
  const Batch batch = read_steps(call.steps, arguments, arrays, shape, batch_first);
  call.x = arrays.read<S>(arguments.x(), shape, "x", batch.batch_first);
  const Dropout dropout = arguments.read_dropout([&](py::handle seed) {
    if (PyLong_Check(seed.ptr())) return seed.cast<std::int64_t>();
    call.seed = arrays.read<std::int64_t>(seed, {1}, "seed");
    require(call.seed, "seed");
    return std::int64_t{0};
  });

  py::list finals;
  const auto shape_of = [&](py::handle w_hh) {
    Sizes sizes = arrays.shape_of(w_hh, "w_hh");
    require(sizes.size() == 2, "w_hh");
    return sizes;
  };
  const auto read_layer = [&](const Layer& layer, const LayerObjects& given) {
    require(std::max(kMostKept * layer.units, 2 * layer.outputs) <= kLargestAxis / 8, "w_hh");
    require(layer.inputs <= kLargestAxis, "w_ih");
    call.layers.push_back(
        {{arrays.read<S>(given.w_ih, {layer.sums(), layer.inputs}, "w_ih"),
          arrays.read<S>(given.w_hh, {layer.sums(), layer.outputs}, "w_hh"),
          arrays.read<S>(given.b_ih, {layer.sums()}, "b_ih"),
          arrays.read<S>(given.b_hh, {layer.sums()}, "b_hh"),
          arrays.read<S>(given.w_hr, {layer.outputs, layer.units}, "w_hr")},
         read_state<Sum<S>>(arrays, layer, batch.sequences, given.h, given.c, "state"),
         allocate_state<Sum<S>>(arrays, layer, batch.sequences, finals)});
  };
  Job job{batch,          arguments.read_network(shape.back(), shape_of, read_layer),
          dropout,        call.seed != nullptr,
          save,           arrays.index(),
          settings.device};
  job.launches = plan_launches(job.network, job.steps, job.sequences, kTypeOf<S>, save,
                               settings.device, settings.overrides);

  const Index outputs = job.network.width(job.network.levels());
  const py::object y =
      sequences ? arrays.allocate(call.y, shape_over_time(job, outputs, true)) : py::none();
  const py::object last = arrays.allocate(call.last, {job.sequences, outputs});
  CallMemory memory;
  const DeviceScope scope(job.device);
  run_forward(job, call, make_context(arrays, memory));
  return py::make_tuple(
      y, last, finals,
      save ? py::cast(Saved{std::move(job), kTypeOf<S>, memory.tape}) : py::none());
}

template <class S>
py::tuple allocate_gradients(const DeviceArrays& arrays, const Layer& layer, Weights<S>& results) {
  return py::make_tuple(
      arrays.allocate(results.w_ih, {layer.sums(), layer.inputs}),
      arrays.allocate(results.w_hh, {layer.sums(), layer.outputs}),
      arrays.allocate(results.b_ih, {layer.sums()}), arrays.allocate(results.b_hh, {layer.sums()}),
      layer.projects ? arrays.allocate(results.w_hr, {layer.outputs, layer.units}) : py::none());
}

template <class S>
py::tuple backward(const Saved& saved, const DeviceArrays& arrays, py::handle dy,
                   py::handle dstates, bool input_grad) {
  const Job& job = saved.job;
  const Network& network = job.network;
  require(saved.type == kTypeOf<S> && job.device == arrays.index(), "saved");
  const States given(dstates);
  given.require_fits(network);
  BackwardCall<S> call{};
  call.dy = arrays.read<S>(dy, shape_over_time(job, network.width(network.levels())), "dy",
                           job.batch_first);
  const py::object dx = input_grad
                            ? arrays.allocate(call.dx, shape_over_time(job, network.width(0), true))
                            : py::none();
  py::list dinitial, dweights;
  for (const Layer& layer : network.layers()) {
    auto& gradients = call.layers.emplace_back();
    gradients.final =
        read_state<Sum<S>>(arrays, layer, job.sequences, given.h(layer), given.c(layer), "dstate");
    gradients.initial = allocate_state<Sum<S>>(arrays, layer, job.sequences, dinitial);
    dweights.append(allocate_gradients(arrays, layer, gradients.weights));
  }
  CallMemory memory;
  const DeviceScope scope(job.device);
  run_backward(job, call, make_context(arrays, memory));
  return py::make_tuple(dx, dinitial, dweights);
}

}  // namespace fastrnn::cuda
