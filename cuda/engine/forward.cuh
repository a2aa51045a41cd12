// The forward pass. For each level: a product for all its inputs, then its recurrences.
#pragma once

#include <vector>

#include "engine/blas_access.cuh"
#include "engine/copier.cuh"
#include "engine/product_group.cuh"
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
      if (!job.save) lay_out_tape(arena);
      input_sums_.lay_out(arena, network_, [&](const Layer& layer) {
        return is_fused(layer) ? 0 : checked_size(job.rows, layer.sums());
      });
      lay_out_w_hh(arena);
      launcher_.lay_out(arena, job);
    });
    bool products_use_blas = false;
    for (Index level = 0; level < network_.levels(); ++level)
      products_use_blas |= products_.emplace_back(job, products_of(level)).uses_blas();
    blas_.prepare(job, context, /*backward=*/false, products_use_blas);
  }

  void run() const {
    const Blas blas = blas_.open(job_, stream_);
    start();
    for (Index level = 0; level < network_.levels(); ++level) {
      if (level > 0 && job_.dropout.drops_input(level)) copier().add_rows(input_copy(level)).run();
      products_[level].run(blas, stream_);
      launcher_.run(job_, level, [&](Index index) { return arrays_of(index); }, blas, stream_);
    }
    if (job_.packed && call_.y) {
      const Index width = network_.width(network_.levels());
      copier().add_rows({call_.y, tape_.outputs.back(), width, Packed::target}).run();
    }
  }

 private:
  Copier<S> copier() const { return {job_, tape_.schedule, call_.seed, stream_}; }

  bool is_fused(const Layer& layer) const {
    return forward_plan_of(job_, &layer - network_.layers().data()).fuses_input;
  }
  const S* input_of(Index level) const {
    return tape_.inputs[level] ? tape_.inputs[level] : call_.x;
  }

  // Training has its copy on the tape. Inference needs one only if a persistent kernel cannot read
  // the caller's rows in whole runs.
  void lay_out_w_hh(Arena& arena) {
    w_hh_copies_.clear();
    for (std::size_t i = 0; i < call_.layers.size(); ++i) {
      const Layer& layer = network_.layers()[i];
      const auto first = reinterpret_cast<std::uintptr_t>(call_.layers[i].weights.w_hh) / sizeof(S);
      const bool is_ragged =
          forward_plan_of(job_, i).kernel && (first | layer.outputs) % kWeightRun != 0;
      w_hh_copies_.push_back(!job_.save && is_ragged ? take_padded_w_hh<S>(arena, layer)
                                                     : tape_.layers[i].w_hh);
    }
  }

  // Makes the schedule, puts x in place and saves what backward must see unchanged. With lengths
  // from the host, that is usually one launch.
  void start() const {
    const Steps& steps = call_.steps;
    Copier<S> copies = copier();
    copies.add_host_numbers(host_numbers());
    if (steps.device_lengths || job_.has_flags) {
      copies.run();
      const ScheduleInputs inputs{tape_.schedule, !steps.host_lengths.empty(), steps.device_lengths,
                                  steps.mask, steps.reset};
      launch(make_schedule, plain_grid(Index{job_.sequences} * kWarp), inputs, stream_);
    }
    if (tape_.inputs[0]) copies.add_rows(input_copy(0));
    if (tape_.seed) copies.add_array(tape_.seed, call_.seed, 1);
    for (std::size_t i = 0; i < call_.layers.size(); ++i) {
      const Layer& layer = network_.layers()[i];
      const Weights<const S>& given = call_.layers[i].weights;
      const auto& saved = tape_.layers[i];
      if (w_hh_copies_[i])
        copies.add_matrix(w_hh_copies_[i], given.w_hh, layer.sums(), layer.outputs);
      if (!job_.save) continue;
      copies.add_array(saved.w_ih, given.w_ih, layer.sums() * layer.inputs);
      if (layer.projects) copies.add_array(saved.w_hr, given.w_hr, layer.outputs * layer.units);
    }
    copies.run();
  }

  std::vector<int> host_numbers() const {
    std::vector<int> numbers = call_.steps.host_lengths;
    if (job_.packed) {  // The first rows follow the extents.
      numbers.push_back(0);
      for (const int length : call_.steps.host_lengths) numbers.push_back(numbers.back() + length);
    }
    return numbers;
  }

  RowCopy<S> input_copy(Index level) const {
    return {tape_.inputs[level],
            level == 0 ? call_.x : tape_.outputs[level - 1],
            network_.width(level),
            level == 0 && job_.packed ? Packed::source : Packed::neither,
            job_.dropout.drops_input(level),
            level};
  }

  std::vector<bulk::Product<S>> products_of(Index level) const {
    std::vector<bulk::Product<S>> products;
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      if (is_fused(layer)) continue;
      const int inputs = layer.inputs;
      products.push_back(
          {input_sums_[layer],
           static_cast<int>(job_.rows),
           static_cast<int>(layer.sums()),
           bulk::Transposed::b,
           {{{input_of(level), inputs}, {call_.layers[i].weights.w_ih, inputs}, inputs}}});
    }
    return products;
  }

  ForwardArrays<S> arrays_of(Index index) const {
    const Layer& layer = network_.layers()[index];
    const auto& [weights, initial, final] = call_.layers[index];
    const auto& saved = tape_.layers[index];
    const bool top = layer.level + 1 == network_.levels();
    const Matrix<const S> given{weights.w_hh, layer.outputs}, copy = w_hh_copies_[index];
    return {tape_.recurrence(job_, layer, copy ? copy : given, weights.w_hr, call_.seed),
            weights.b_ih,
            weights.b_hh,
            is_fused(layer) ? nullptr : input_sums_[layer],
            input_of(layer.level),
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
  BlasAccess<S> blas_;
  LevelScratch<S> input_sums_;
  std::vector<Matrix<S>> w_hh_copies_;     // For each layer, or null.
  std::vector<ProductGroup<S>> products_;  // For each level.
  RecurrenceLauncher<S, Pass::general> launcher_;
};

}  // namespace fastrnn::cuda
