// Inference that updates a state in place. Single steps are planned once.
#pragma once

#include "cpu/device.h"

namespace fastrnn {

// Only one thread may use it at a time.
class Stream {
 public:
  // `states` has every array, and must outlive the stream.
  Stream(const Cpu& cpu, std::shared_ptr<const Model> model, States states)
      : cpu_(cpu), model_(std::move(model)), outputs_{.states = states} {
    require(
        !states.empty() && std::all_of(states.begin(), states.end(), std::mem_fn(&Array::is_given)),
        "state");
    arguments_.one_step = true;
    arguments_.x.shape = {states[0].shape[0], model_->network.width(0)};
    arguments_.states = std::move(states);
    plan();
  }

  // From [B, I] to [B, H].
  Array step(const Array& x, Host& host) {
    if (x.shape != arguments_.x.shape) refuse_shape({"x"}, x, arguments_.x.shape.text());
    if (threads_ != thread_limit()) plan();
    arguments_.x = x;
    outputs_.y = host.allocate(model_->type, job_->last_shape());
    Cpu::with_type(model_->type, [&]<class S>(S) {
      cpu_.forward(*job_, forward_call<S>(*job_, *model_, arguments_, outputs_), arguments_, host);
    });
    job_->sweeps_back ^= true;
    return outputs_.y;
  }

  // From [T, B, I] to [T, B, H]. It can be interrupted, so the state changes only at the end.
  Array run(const Array& x, Host& host) {
    const States& states = arguments_.states;
    const Outputs outputs = forward(cpu_, *model_, {.x = x, .states = states}, host).first;
    Cpu::with_type(model_->type, [&]<class T>(Stored<T>) {
      for (std::size_t i = 0; i < states.size(); ++i) {
        const auto from = outputs.states[i].matrix<T>(), to = states[i].matrix<T>();
        for (Index row = 0; row < states[i].shape[0]; ++row)
          std::copy_n(from[row], states[i].shape[1], to[row]);
      }
    });
    return outputs.y;
  }

 private:
  void plan() {
    threads_ = thread_limit();
    job_.emplace(cpu_.plan(*model_, arguments_));
    // Stopped halfway, a step would leave some layers ahead of others.
    job_->interruptible = false;
  }

  Cpu cpu_;
  std::shared_ptr<const Model> model_;
  Arguments arguments_;
  Outputs outputs_;
  int threads_;
  std::optional<Job> job_;
};

}  // namespace fastrnn
