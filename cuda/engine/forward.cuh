// The forward pass. For each level: a product for all its inputs, then its recurrences.
#pragma once

#include <algorithm>

#include "engine/copier.cuh"
#include "engine/recurrence.cuh"
#include "engine/tape.cuh"
#include "kernels/forward_lane.cuh"

namespace fastrnn::cuda {

template <class S>
class Forward {
  using Packed = typename RowCopy<S>::Packed;

 public:
  Forward(Job& job, const ForwardCall<S>& call, const Context& context)
      : job_(job), network_(job.network), call_(call), stream_(context.stream) {
    const auto lay_out_tape = [&](Arena& arena) { tape_.lay_out(arena, job); };
    if (job.save) job.tape = Arena::place(context.allocate_tape, lay_out_tape);
    Arena::place(context.allocate_scratch, [&](Arena& arena) {
      blas_workspace_ = arena.take<char>(kBlasWorkspaceBytes);
      if (!job.save) lay_out_tape(arena);
      input_sums_.lay_out(arena, network_,
                          [&](const Layer& layer) { return checked_size(job.rows, layer.sums()); });
      launcher_.lay_out(arena, job);
    });
  }

  void run() const {
    const Blas blas(job_.device, stream_, blas_workspace_);
    send_lengths();
    if (call_.steps.device_lengths || job_.has_flags) {
      const ScheduleInputs inputs{tape_.schedule, !call_.steps.host_lengths.empty(),
                                  call_.steps.device_lengths, call_.steps.mask, call_.steps.reset};
      launch(make_schedule, plain_grid(job_.sequences), inputs, stream_);
    }
    for (Index level = 0; level < network_.levels(); ++level) {
      prepare(level);
      multiply_inputs(level, blas);
      launcher_.run(job_, level, [&](Index index) { return arrays_of(index); }, blas, stream_);
    }
    if (job_.packed && call_.y) {
      const Index width = network_.width(network_.levels());
      copier().add_rows({call_.y, tape_.outputs.back(), width, Packed::target}).run(stream_);
    }
  }

 private:
  Copier<S> copier() const { return {job_, tape_.schedule, call_.seed}; }

  void send_lengths() const {
    std::vector<int> numbers = call_.steps.host_lengths;
    if (job_.packed) {  // The first rows follow the extents.
      numbers.push_back(0);
      for (const int length : call_.steps.host_lengths) numbers.push_back(numbers.back() + length);
    }
    const Index count = numbers.size();
    for (Index first = 0; first < count; first += HostNumbers::kMost) {
      HostNumbers piece{tape_.schedule.extents + first,
                        static_cast<int>(std::min<Index>(count - first, +HostNumbers::kMost)),
                        {}};
      std::copy_n(numbers.begin() + first, piece.count, piece.values);
      launch(store_numbers, plain_grid(piece.count), piece, stream_);
    }
  }

  // Puts the level's input in place and, for training, copies its weights.
  void prepare(Index level) const {
    Copier<S> copies = copier();
    const bool drops = job_.dropout.drops_input(level);
    if (level == 0 ? tape_.inputs[0] != nullptr : drops) {
      copies.add_rows({tape_.inputs[level], level == 0 ? call_.x : tape_.outputs[level - 1],
                       network_.width(level),
                       level == 0 && job_.packed ? Packed::source : Packed::neither, drops, level});
    }
    if (level == 0 && tape_.seed) copies.add_seed(tape_.seed);
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; job_.save && i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      const Weights<const S>& given = call_.layers[i].weights;
      const auto& saved = tape_.layers[i];
      copies.add_weights(saved.w_ih, given.w_ih, layer.sums() * layer.inputs);
      copies.add_weights(saved.w_hh, given.w_hh, layer.sums() * layer.outputs);
      if (layer.projects) copies.add_weights(saved.w_hr, given.w_hr, layer.outputs * layer.units);
    }
    copies.run(stream_);
  }

  void multiply_inputs(Index level, const Blas& blas) const {
    const S* const input = tape_.inputs[level] ? tape_.inputs[level] : call_.x;
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      blas.multiply(input_sums_[layer], operand(input, job_.rows, layer.inputs),
                    operand(call_.layers[i].weights.w_ih, layer.sums(), layer.inputs).transpose());
    }
  }

  ForwardArrays<S> arrays_of(Index index) const {
    const Layer& layer = network_.layers()[index];
    const auto& [weights, initial, final] = call_.layers[index];
    const auto& saved = tape_.layers[index];
    const bool top = layer.level + 1 == network_.levels();
    return {tape_.recurrence(job_, layer, weights.w_hh, weights.w_hr, call_.seed),
            weights.b_ih,
            weights.b_hh,
            input_sums_[layer],
            tape_.inputs[layer.level] ? tape_.inputs[layer.level] : call_.x,
            weights.w_ih,
            static_cast<int>(layer.inputs),
            initial.h,
            initial.c,
            final.h,
            final.c,
            top && !job_.packed ? columns_of(layer, call_.y) : nullptr,
            columns_of(layer, tape_.outputs[layer.level]),
            top ? columns_of(layer, call_.last) : nullptr,
            saved.kept,
            saved.previous_h,
            saved.inner_operands};
  }

  const Job& job_;
  const Network& network_;
  const ForwardCall<S>& call_;
  Stream stream_;
  Tape<S> tape_;
  char* blas_workspace_;
  LevelScratch<S> input_sums_;
  RecurrenceLauncher<S, ForwardLane> launcher_;
};

}  // namespace fastrnn::cuda
