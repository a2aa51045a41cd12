// The one way from a call to the kernels: check, plan, allocate the results, and run.
//
// A `Device` (cpu/device.h or cuda/device.h) has a `Job`, which is a problem with its plan and its
// tape. The tape holds no weights: backward is handed those that forward had.
#pragma once

#include <optional>

#include "core/call.h"
#include "core/host.h"
#include "core/problem.h"
#include "core/refusal.h"

namespace fastrnn {

struct Outputs {
  Array y{}, last{};
  States states{};
};

// Which gradients backward is to compute.
struct Wanted {
  bool x = false, states = false;
  std::optional<std::vector<bool>> weights{};  // For each array that the layers have. None for all.
  Deferred* deferred = nullptr;  // In place of any weights' gradients of this call's own.
};

struct Gradients {
  Array x{};
  States states{};
  std::vector<WeightArrays> weights{};
};

template <class T>
State<T> state_of_layer(const Problem& problem, const States& states, Index layer) {
  return {problem.state_rows<T>(states, layer, 0), problem.state_rows<T>(states, layer, 1)};
}

template <class S>
ForwardCall<S> forward_call(const Problem& problem, const Model& model, const Arguments& arguments,
                            const Outputs& outputs) {
  ForwardCall<S> call{.x = problem.view<const S>(arguments.x),
                      .y = {problem.view<S>(outputs.y), outputs.y.memory},
                      .last = outputs.last.matrix<S>(),
                      .packed = model.packed.get(),
                      .seed = static_cast<const std::int64_t*>(arguments.seed.data)};
  call.layers.reserve(model.layers.size());
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    call.layers.push_back({Weights<const S>(model.layers[i].weights),
                           state_of_layer<const Sum<S>>(problem, arguments.states, i),
                           state_of_layer<Sum<S>>(problem, outputs.states, i)});
  }
  return call;
}

inline States allocate_states(const Problem& problem, Type type, Host& host) {
  const std::vector<Sizes> shapes = problem.state_shapes();
  States states(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i)
    states[i] = host.allocate(sum_type(type), shapes[i]);
  return states;
}

// They are row-major. To be summed in, they have the type of sums and are laid out as the model's.
inline std::vector<WeightArrays> allocate_weights(const Model& model, Host& host,
                                                  const Wanted& wanted = {},
                                                  bool for_sums = false) {
  std::vector<WeightArrays> layers(model.layers.size());
  for (std::size_t i = 0, counted = 0; i < layers.size(); ++i) {
    for (int weight = 0; weight < kMostWeights; ++weight) {
      const Array& given = model.layers[i].weights[weight];
      require(!given || !wanted.weights || counted < wanted.weights->size(), "wanted");
      if (given && (!wanted.weights || (*wanted.weights)[counted++])) {
        layers[i][weight] = for_sums ? host.allocate_like(sum_type(model.type), given)
                                     : host.allocate(model.type, given.shape);
      }
    }
  }
  return layers;
}

template <class Device>
std::pair<Outputs, typename Device::Job> forward(const Device& device, const Model& model,
                                                 const Arguments& arguments,
                                                 typename Device::Host& host) {
  typename Device::Job job = device.plan(model, arguments);
  Outputs outputs{.y = arguments.y, .states = allocate_states(job, model.type, host)};
  if (arguments.sequences && !arguments.y)
    outputs.y = host.allocate(model.type, job.axes().append(job.network.outputs()));
  if (!job.stacked && !job.one_step) outputs.last = host.allocate(model.type, job.last_shape());
  Device::with_type(model.type, [&]<class S>(S) {
    device.forward(job, forward_call<S>(job, model, arguments, outputs), arguments, host);
  });
  return {std::move(outputs), std::move(job)};
}

template <class Device>
Gradients backward(const Device& device, const typename Device::Job& job, const Model& model,
                   const Array& dy, const States& dstates, const Wanted& wanted,
                   typename Device::Host& host) {
  require(job.save && !model.packed && model.type == job.type &&
              model.network.has_shape_of(job.network),
          "weights");
  job.check_gradients(dy, {}, dstates);
  require(!wanted.deferred || (wanted.deferred->type == job.type &&
                               wanted.deferred->network.has_shape_of(job.network)),
          "deferred");
  Gradients gradients;
  if (!wanted.deferred) gradients.weights = allocate_weights(model, host, wanted);
  if (wanted.x) gradients.x = host.allocate(model.type, job.axes().append(job.network.width(0)));
  if (wanted.states) gradients.states = allocate_states(job, model.type, host);
  Device::with_type(model.type, [&]<class S>(S) {
    BackwardCall<S> call{job.template view<const S>(dy),
                         {job.template view<S>(gradients.x), gradients.x.memory},
                         wanted.deferred};
    call.layers.reserve(model.layers.size());
    for (std::size_t i = 0; i < model.layers.size(); ++i) {
      call.layers.push_back({Weights<const S>(model.layers[i].weights),
                             wanted.deferred ? Weights<S>() : Weights<S>(gradients.weights[i]),
                             state_of_layer<const Sum<S>>(job, dstates, i),
                             state_of_layer<Sum<S>>(job, gradients.states, i)});
    }
    device.backward(job, std::move(call), host);
  });
  return gradients;
}

}  // namespace fastrnn
