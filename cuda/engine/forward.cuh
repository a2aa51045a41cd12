// The forward pass. For each level: a product for all its inputs, then both recurrences at once.
#pragma once

#include <algorithm>

#include "engine/recurrence.cuh"
#include "engine/tape.cuh"
#include "kernels/bulk.cuh"

namespace fastrnn::cuda {

template <class S>
class Forward {
 public:
  Forward(Job& job, const ForwardCall<S>& call, const Context& context)
      : job_(job), network_(job.network), call_(call), stream_(context.stream) {
    job.tape =
        Arena::place(context.allocate_tape, [&](Arena& arena) { tape_.lay_out(arena, job); });
    Arena::place(context.allocate_scratch, [&](Arena& arena) {
      blas_workspace_ = arena.take<char>(Blas::kWorkspaceBytes);
      input_sums_ = arena.take_matrix<Sum<S>>(tape_.rows, network_.widest_output()).data;
      launcher_.lay_out(arena, job);
    });
  }

  void run() const {
    const Blas blas(job_.device, stream_, blas_workspace_);
    fill_schedule();
    for (Index level = 0; level < network_.levels(); ++level) {
      if (job_.save) save_inputs(level);
      run_level(level, blas);
    }
  }

 private:
  void fill_schedule() const {
    const Schedule& schedule = tape_.schedule;
    for (int first = 0; call_.host_lengths && first < job_.sequences; first += HostLengths::kMost) {
      HostLengths lengths{
          schedule.extents + first, std::min(job_.sequences - first, +HostLengths::kMost), {}};
      std::copy_n(call_.host_lengths + first, lengths.count, lengths.values);
      launch(store_lengths, plain_grid(lengths.count), lengths, stream_);
    }
    if (!call_.device_lengths && !job_.has_flags) return;
    const ScheduleInputs inputs{schedule, call_.host_lengths != nullptr, call_.device_lengths,
                                call_.mask, call_.reset};
    launch(make_schedule, plain_grid(job_.sequences), inputs, stream_);
  }

  void save_inputs(Index level) const {
    constexpr Index kElementsPerThread = 8;
    Copies<S> all{tape_.schedule, {}};
    int count = 0;
    Index largest = 0;
    const auto add = [&](S* to, const S* from, Index elements, Index row_width) {
      all.copies[count++] = {to, from, elements, row_width};
      largest = std::max(largest, elements);
    };
    const Index width = network_.width(0);
    if (level == 0) add(tape_.levels[0], call_.x, tape_.rows * width, job_.has_extents ? width : 0);
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      add(tape_.layers[i].w_ih, call_.layers[i].w_ih, layer.units * layer.inputs, 0);
      add(tape_.layers[i].w_hh, call_.layers[i].w_hh, layer.units * layer.units, 0);
    }
    launch(copy_arrays<S>, plain_grid(ceil_div(largest, kElementsPerThread), count), all, stream_);
  }

  void run_level(Index level, const Blas& blas) const {
    const bool top = level + 1 == network_.levels();
    const S* const input = level == 0 ? call_.x : tape_.levels[level];
    const Range layers = layers_of(network_, level);
    typename ForwardLane<S>::Arrays directions[2];
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      const auto& given = call_.layers[i];
      Sum<S>* const sums = input_sums_ + tape_.rows * layer.column;
      blas.multiply(sums, operand(input, tape_.rows, layer.inputs),
                    operand(given.w_ih, layer.units, layer.inputs).transpose());
      directions[i - layers.begin] = {tape_.recurrence(network_, layer, given.w_hh),
                                      given.b_ih,
                                      given.b_hh,
                                      sums,
                                      given.initial_state,
                                      given.final_state,
                                      top ? columns_of(layer, call_.y) : nullptr,
                                      columns_of(layer, tape_.levels[level + 1]),
                                      top ? columns_of(layer, call_.last) : nullptr,
                                      tape_.layers[i].previous_h};
    }
    launcher_.run(job_.plans[level], directions, layers.size(), blas, stream_);
  }

  const Job& job_;
  const Network& network_;
  const ForwardCall<S>& call_;
  Stream stream_;
  Tape<S> tape_;
  char* blas_workspace_;
  Sum<S>* input_sums_;  // One [rows, H] array for each direction.
  RecurrenceLauncher<ForwardLane<S>> launcher_;
};

}  // namespace fastrnn::cuda
