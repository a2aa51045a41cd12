// A GPU, as core/passes.h uses it.
#pragma once

#include "core/passes.h"
#include "engine.h"

namespace fastrnn::cuda {

struct Gpu {
  using Job = cuda::Job;
  using Host = cuda::Host;

  static bool reads(const Array& array);
  static bool reads_weight(const Array& array) { return reads(array); }

  template <class Body>
  static void with_type(Type type, Body body) {
    switch (type) {
      case Type::float32:
        return body(float{});
      case Type::float64:
        return body(double{});
      case Type::float16:
        return body(Half{});
      case Type::bfloat16:
        return body(BFloat16{});
      default:
        require(false, "type");
    }
  }

  Job plan(const Model& model, const Arguments& arguments) const;

  template <class S>
  void forward(Job& job, const ForwardCall<S>& call, const Arguments& arguments, Host& host) const {
    const DeviceScope scope(job.device = host.device());
    Engine<S>::forward(job, call, arguments.steps(job), host);
  }

  template <class S>
  void backward(const Job& job, const BackwardCall<S>& call, Host& host) const {
    require(job.device == host.device() && !call.deferred, "tape");
    const DeviceScope scope(job.device);
    Engine<S>::backward(job, call, host);
  }

  // The kernels read weights as users have them, so a copy is all that there is to prepare.
  std::shared_ptr<const Model> snapshot(Model model, Host& host) const;
  std::shared_ptr<const Model> prepare(Model model, Host& host) const {
    return snapshot(std::move(model), host);
  }
  void unprepare(const Model& model, const std::vector<WeightArrays>& into, Host& host) const;

  Device hardware;
  Overrides overrides;
};

}  // namespace fastrnn::cuda
