// The forward engine. For each group of runs, each pass and each block of time, a thread gathers
// the input and takes it through the pass's layers: one product for all the block's inputs, then
// the recurrence step by step. Each member of a team computes its own share of the units.
#pragma once

#include <array>
#include <vector>

#include "cpu/driver.h"
#include "cpu/forward_weights.h"
#include "cpu/pointwise.h"
#include "cpu/tape.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Forward {
 public:
  Forward(Job& job, const ForwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()) {
    if (call.save) job.tape = Arena::allocate([&](Arena& arena) { tape_.lay_out(arena, job); });
    workspace_ = Arena::allocate([&](Arena& arena) {
      weights_.clear();
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        weights_.emplace_back(arena, layers_[i], call.layers[i].weights, job.plan.packing[i]);
      }
      driver_.lay_out(arena, job, /*hands_over=*/!call.save);
    });
  }

  void run() const {
    driver_.run(
        job_, [this](Team& everyone) { prepare(everyone); },
        [this](const Cursor<T>& at) {
          for (const Pass& pass : job_.network.passes()) run_pass(at, pass);
        },
        [](Team&) {});
  }

 private:
  void prepare(Team& everyone) const {
    touch_together(&job_.tape, everyone);
    clear_gaps(call_.y, job_.network.width(job_.network.levels()), job_.schedule, everyone);
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      weights_[i].prepare(call_.layers[i].weights, share_of<T>(everyone, layers_[i].units));
      if (call_.save) tape_.save_layer(job_, i, call_.layers[i], everyone);
    }
    everyone.meet();
  }

  void run_pass(const Cursor<T>& at, const Pass& pass) const {
    const Layer& bottom = layers_[pass.layers.begin];
    const Range inputs{0, bottom.inputs};
    at.team.meet();  // The stage below has written all its output.
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) start_layer(at, i);
    at.desk.walk.start(job_.schedule, at.group, bottom.reverse);
    while (at.desk.walk.advance()) {
      gather(at.below(bottom), source(at, pass, at.block()), at.all_rows(), inputs);
      scatter(saved_x(at, pass, at.block()), at.below(bottom), at.team.share(at.block().rows),
              inputs);
      if (at.desk.prefetcher) plan_prefetches(at, pass);
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
        run_layer(at, i);
        for (const BlockRows<T>& target : targets(at, pass, i)) {
          scatter(target, at.above(layers_[i]), at.all_rows(), at.share(layers_[i].units));
        }
      }
    }
  }

  // The carry of a run is w_hh times its state, so a zero state needs no product.
  void start_layer(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const auto& arrays = call_.layers[index];
    const Range units = at.share(layer.units);
    const Matrix<T> h = at.above(layer), carry = at.carry(index);
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      const T* given = state_of(run, arrays.initial_state, run.takes_state(layer.reverse));
      layer.has_state ? copy_row(h[i], given, {0, layer.units}) : clear_padded(carry[i], units);
      if (run.length == 0) copy_row(arrays.final_state[run.sequence], given, units);
    }
    if (!layer.has_state) return;
    weights_[index].w_hh.apply(
        {h, {}, carry, at.group.size, layer.units, units, at.desk.prefetcher});
  }

  void run_layer(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const ForwardWeights<T>& weights = weights_[index];
    const Range units = at.share(layer.units);
    const Matrix<T> output = at.above(layer), carry = at.carry(index);
    const auto activate = pointwise<T>(layer.activation).forward;
    Prefetcher& prefetcher = at.desk.prefetcher;

    weights.w_ih.apply({at.below(layer),
                        {weights.bias, 0},
                        output,
                        at.block().rows,
                        layer.inputs,
                        units,
                        prefetcher});
    for (const Step& step : at.block()) {
      const Matrix<T> h = output.from(step.row);
      activate(h, carry, step.runs, units);
      weights.w_hh.apply(
          {h, {}, carry, step.continuing(), layer.units, units, prefetcher, step.is_odd()},
          Exchange<T>(at.team, at.mailboxes, h, step.runs, layer.units));
      for (Index i = step.continuing(); i < step.runs; ++i) {
        const Run& run = at.group.runs[i];
        if (run.leaves(layer.reverse))
          copy_row(call_.layers[index].final_state[run.sequence], h[i], units);
      }
    }
  }

  // What this block will write, then what the next will read and save.
  void plan_prefetches(const Cursor<T>& at, const Pass& pass) const {
    Prefetcher& prefetcher = at.desk.prefetcher;
    prefetcher.clear();
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
      for (const BlockRows<T>& target : targets(at, pass, i)) {
        prefetch_later(prefetcher, target, at.all_rows(), at.share(layers_[i].units));
      }
    }
    const Block& next = at.next_block();
    const Range inputs{0, layers_[pass.layers.begin].inputs};
    prefetch_later(prefetcher, source(at, pass, next), {0, next.rows}, inputs);
    prefetch_later(prefetcher, saved_x(at, pass, next), at.team.share(next.rows), inputs);
  }

  BlockRows<const T> source(const Cursor<T>& at, const Pass& pass, const Block& block) const {
    if (pass.stage == 0) return {call_.x, block};
    return {kept_rows(at, layers_[pass.layers.begin].level, pass.stage), block};
  }

  // The first pass saves x.
  BlockRows<T> saved_x(const Cursor<T>& at, const Pass& pass, const Block& block) const {
    return {call_.save && pass.layers.begin == 0 ? kept_rows(at, 0, 0) : Matrix<T>{}, block};
  }

  // Where a layer's output goes, other than to the next layer of its pass: to y, and to be kept.
  std::array<BlockRows<T>, 2> targets(const Cursor<T>& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    const bool top = layer.level + 1 == job_.network.levels();
    const bool kept = call_.save || (!top && index + 1 == pass.layers.end);
    const Matrix<T> rows = kept ? kept_rows(at, layer.level + 1, pass.stage + 1) : Matrix<T>{};
    return {BlockRows(top ? call_.y.values : Sequences<T>{}, at.block(), layer.column),
            BlockRows(rows, at.block(), layer.column)};
  }

  // Where the input of `level` outlives its block: on the tape, or else until `stage` has read it.
  Matrix<T> kept_rows(const Cursor<T>& at, Index level, Index stage) const {
    return call_.save ? tape_.levels[level].from(at.group.first_row) : at.handover.below(stage);
  }

  const Job& job_;
  const ForwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  Tape<T> tape_;
  Buffer workspace_;
  std::vector<ForwardWeights<T>> weights_;
  Driver<T> driver_;
};

}  // namespace fastrnn::FASTRNN_ISA
