// The forward pass. For each level: a product for all its inputs, then its recurrences.
#pragma once

#include <vector>

#include "engine/blas_access.cuh"
#include "engine/copier.cuh"
#include "engine/product_group.cuh"
#include "engine/recurrence.cuh"
#include "engine/recurrent_weights.cuh"
#include "kernels/forward_lane.cuh"

namespace fastrnn::cuda {

template <class S>
class Forward {
  using Packed = typename RowCopy<S>::Packed;

 public:
  Forward(Job& job, const ForwardCall<S>& call, const Steps& steps, Host& host)
      : job_(job),
        network_(job.network),
        call_(call),
        steps_(steps),
        host_numbers_(host_numbers()),
        stream_(host.stream()) {
    const auto lay_out_tape = [&](Arena& arena) { tape_.lay_out(arena, job); };
    const auto allocate_tape = [&](Index bytes) {
      return (job.tape = host.allocate_lasting(bytes)).get();
    };
    if (job.save) Arena::place(allocate_tape, lay_out_tape);
    Arena::place([&](Index bytes) { return host.allocate_scratch(bytes); },
                 [&](Arena& arena) {
                   if (!job.save) lay_out_tape(arena);
                   input_sums_.lay_out(arena, network_, [&](const Layer& layer) {
                     return is_fused(layer) ? 0 : checked_size(job.rows, layer.sums());
                   });
                   w_hh_.lay_out(arena, job, call, /*backward=*/false);
                   launcher_.lay_out(arena, job);
                 });
    bool products_use_blas = false;
    for (Index level = 0; level < network_.levels(); ++level)
      products_use_blas |= products_.emplace_back(job, products_of(level)).uses_blas();
    blas_.prepare(job, host, /*backward=*/false, products_use_blas);
  }

  void run() const {
    const Blas blas = blas_.open(job_, stream_);
    start();
    for (Index level = 0; level < network_.levels(); ++level) {
      if (level > 0 && job_.dropout.drops_input(level)) copier().add_rows(input_copy(level)).run();
      products_[level].run(blas, stream_);
      launcher_.run(job_, level, [&](Index index) { return arrays_of(index); }, blas, stream_);
    }
    if (S* const y = call_.y.values.data; y && job_.packed)
      copier().add_rows({y, tape_.outputs.back(), network_.outputs(), Packed::target}).run();
  }

 private:
  Copier<S> copier() const { return {job_, tape_.schedule, call_.seed, stream_}; }

  bool is_fused(const Layer& layer) const {
    return plan_of(job_, &layer - network_.layers().data()).fuses_input;
  }
  const S* input_of(Index level) const {
    return tape_.inputs[level] ? tape_.inputs[level] : call_.x.data;
  }

  // Makes the schedule, puts x in place and saves what backward must see unchanged. With lengths
  // from the host, that is usually one launch.
  void start() const {
    const std::int64_t* const device_lengths = steps_.lengths_on_host ? nullptr : steps_.lengths;
    Copier<S> copies = copier();
    copies.add_host_numbers(host_numbers_);
    if (device_lengths || job_.has_flags) {
      copies.run();
      const ScheduleInputs inputs{tape_.schedule, steps_.lengths && !device_lengths, device_lengths,
                                  steps_.mask.data, steps_.reset.data};
      launch(make_schedule, plain_grid(job_.sequences * kWarp), inputs, stream_);
    }
    if (tape_.inputs[0]) copies.add_rows(input_copy(0));
    if (tape_.seed) copies.add_array(tape_.seed, call_.seed, 1);
    w_hh_.add_copies(copies);
    copies.run();
  }

  // The lengths that the host knows and, for a packed batch, then each sequence's first row.
  std::vector<int> host_numbers() const {
    std::vector<int> numbers;
    if (steps_.lengths && steps_.lengths_on_host)
      numbers.assign(steps_.lengths, steps_.lengths + job_.sequences);
    if (!job_.packed) return numbers;
    steps_.for_each_packed_length(job_, [&](Index, Index length) { numbers.push_back(length); });
    numbers.push_back(0);
    for (Index i = 0; i < job_.sequences; ++i) numbers.push_back(numbers.back() + numbers[i]);
    return numbers;
  }

  RowCopy<S> input_copy(Index level) const {
    return {tape_.inputs[level],
            level == 0 ? call_.x.data : tape_.outputs[level - 1],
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
           {{{input_of(level), inputs}, {call_.layers[i].weights.w_ih.data, inputs}, inputs}}});
    }
    return products;
  }

  ForwardArrays<S> arrays_of(Index index) const {
    const Layer& layer = network_.layers()[index];
    const auto& [weights, initial, final] = call_.layers[index];
    const auto& saved = tape_.layers[index];
    const bool top = layer.level + 1 == network_.levels();
    return {tape_.recurrence(job_, layer, w_hh_[index], weights.w_hr.data, call_.seed),
            weights.b_ih,
            weights.b_hh,
            is_fused(layer) ? nullptr : input_sums_[layer],
            input_of(layer.level),
            weights.w_ih.data,
            static_cast<int>(layer.inputs),
            initial.h.data,
            initial.c.data,
            final.h.data,
            final.c.data,
            top && !job_.packed ? columns_of(layer, call_.y.values.data) : nullptr,
            columns_of(layer, tape_.outputs[layer.level]),
            top ? columns_of(layer, call_.last.data) : nullptr,
            saved.kept,
            saved.previous_h,
            saved.inner_operands};
  }

  const Job& job_;
  const Network& network_;
  const ForwardCall<S>& call_;
  const Steps& steps_;
  std::vector<int> host_numbers_;  // Copied before other threads can change the caller's.
  Stream stream_;
  Tape<S> tape_;
  BlasAccess<S> blas_;
  LevelScratch<S> input_sums_;
  RecurrentWeights<S> w_hh_;
  std::vector<ProductGroup<S>> products_;  // For each level.
  RecurrenceLauncher<S, Pass::general> launcher_;
};

}  // namespace fastrnn::cuda
