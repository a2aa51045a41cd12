// The forward engine. For each group of runs, each pass and each block of time, a team gathers the
// input and takes it through the pass's layers: one product for all the block's inputs, then the
// recurrence step by step. Each member computes its own share of the units.
#pragma once

#include <vector>

#include "cpu/driver.h"
#include "cpu/forward_weights.h"
#include "cpu/handover.h"
#include "cpu/pointwise.h"
#include "cpu/rows.h"
#include "cpu/tape.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Forward {
 public:
  Forward(Job& job, const ForwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()), passes_(job.network.passes()) {
    if (call.save) job.tape = Arena::allocate([&](Arena& arena) { tape_.lay_out(arena, job); });
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); });
  }

  void run() const {
    driver_.run([this](Team& everyone) { prepare(everyone); },
                [this](const Cursor& at) {
                  for (const Pass& pass : passes_) run_pass(at, pass);
                },
                [](Team&) {});
  }

 private:
  // A team's memory.
  struct Room {
    T* input;
    T* outputs[2];  // Layers alternate between them.
    Handover<T> handover;
  };

  // Step s reads one copy and writes the other, so that members need meet only once a step.
  using State = std::array<Matrix<T>, 2>;

  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    weights_.clear(), rooms_.clear(), states_.clear();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      weights_.emplace_back(arena, layers_[i], call_.layers[i].weights, plan.packing[i]);
    }
    const Index block_size = plan.block_rows * spread_stride<T>(job_.network.widest());
    for (int team = 0; team < plan.teams; ++team) {
      rooms_.push_back({arena.take<T>(block_size),
                        {arena.take<T>(block_size), arena.take<T>(layers_.size() > 1 ? block_size : 0)},
                        call_.save ? Handover<T>() : Handover<T>(arena, job_, passes_, team)});
      for (const Layer& layer : layers_) {
        const Index stride = spread_stride<T>(layer.units);
        states_.push_back({arena.take_matrix<T>(plan.group_size, stride), arena.take_matrix<T>(plan.group_size, stride)});
      }
    }
    driver_.lay_out(arena, job_);
  }

  void prepare(Team& everyone) const {
    touch_together(&job_.tape, everyone);
    clear_gaps(call_.y, job_.network.width(job_.network.levels()), job_.schedule, everyone);
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      weights_[i].prepare(share_of<T>(everyone, layers_[i].units));
      if (call_.save) tape_.save_layer(job_, i, call_.layers[i], everyone);
    }
    everyone.meet();
  }

  void run_pass(const Cursor& at, const Pass& pass) const {
    at.team.meet();  // The stage below has written all its output.
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) load_states(at, i);
    at.walk.start(job_.schedule, at.group, layers_[pass.layers.begin].reverse);
    while (at.walk.advance()) {
      Matrix<T> input = gather_input(at, pass);
      if (at.prefetcher) plan_prefetches(at, pass);
      at.team.meet();
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
        const Matrix<T> output{rooms_[at.team_index].outputs[i % 2], spread_stride<T>(layers_[i].units)};
        run_layer(at, i, input, output);
        for (const BlockRows<T>& target : targets(at, pass, i)) {
          copy_rows(target, output, {0, at.block().rows}, share_of<T>(at.team, layers_[i].units));
        }
        input = output;
      }
    }
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) store_states(at, i);
  }

  void run_layer(const Cursor& at, Index index, Matrix<const T> input, Matrix<T> output) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    const auto activate = pointwise<T>(layer.activation).forward;
    const State& h = state(at, index);

    weights_[index].start_sums(output, input, at.block().rows, units, at.prefetcher);
    bool state_is_zero = at.block().is_first && !layer.has_state;
    for (const Step& step : at.block()) {
      const Matrix<T> sums = output.from(step.row);
      const bool odd = step.number % 2;
      if (!state_is_zero) weights_[index].add_recurrence(sums, h[odd], step.runs, units, odd, at.prefetcher);
      state_is_zero = false;
      activate(sums, h[!odd], step.runs, units);
      at.team.meet();
    }
  }

  Matrix<T> gather_input(const Cursor& at, const Pass& pass) const {
    const Index inputs = layers_[pass.layers.begin].inputs;
    const Matrix<T> input{rooms_[at.team_index].input, spread_stride<T>(inputs)};
    const Range rows = at.team.share(at.block().rows);
    copy_rows(input, source(at, pass, at.block()), rows, {0, inputs});
    copy_rows(BlockRows(saved_x(at, pass), at.block()), input, rows, {0, inputs});
    return input;
  }

  // What this block will write, then what the next will read and save.
  void plan_prefetches(const Cursor& at, const Pass& pass) const {
    at.prefetcher.clear();
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
      for (const BlockRows<T>& target : targets(at, pass, i)) {
        at.prefetcher.add(target, {0, at.block().rows}, share_of<T>(at.team, layers_[i].units));
      }
    }
    const Block& next = at.walk.upcoming();
    const Range rows = at.team.share(next.rows), inputs{0, layers_[pass.layers.begin].inputs};
    at.prefetcher.add(source(at, pass, next), rows, inputs);
    at.prefetcher.add(BlockRows(saved_x(at, pass), next), rows, inputs);
  }

  BlockRows<const T> source(const Cursor& at, const Pass& pass, const Block& block) const {
    if (pass.stage == 0) return {call_.x, block};
    return {kept_rows(at, layers_[pass.layers.begin].level, pass.stage), block};
  }

  // The first pass saves x.
  Matrix<T> saved_x(const Cursor& at, const Pass& pass) const {
    return call_.save && pass.layers.begin == 0 ? kept_rows(at, 0, 0) : Matrix<T>{};
  }

  // Where a layer's output goes, other than to the next layer of its pass: to y, and to be kept.
  std::array<BlockRows<T>, 2> targets(const Cursor& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    const bool top = layer.level + 1 == job_.network.levels();
    const bool kept = call_.save || (!top && index + 1 == pass.layers.end);
    const BlockRows y(top ? call_.y.values : Sequences<T>{}, at.block());
    const BlockRows later(kept ? kept_rows(at, layer.level + 1, pass.stage + 1) : Matrix<T>{}, at.block());
    return {y.from_column(layer.column), later.from_column(layer.column)};
  }

  // Where the input of `level` outlives its block: on the tape, or else until `stage` has read it.
  Matrix<T> kept_rows(const Cursor& at, Index level, Index stage) const {
    return call_.save ? tape_.levels[level].from(at.group.first_row) : rooms_[at.team_index].handover.below(stage);
  }

  const State& state(const Cursor& at, Index layer) const {
    return states_[at.team_index * layers_.size() + layer];
  }

  // Into both copies, since a reversed run may start at an odd step or an even one.
  void load_states(const Cursor& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      const T* given = state_of(run, call_.layers[index].initial_state, run.takes_state(layer.reverse));
      for (const Matrix<T>& h : state(at, index)) copy_row(h[i], given, units);
    }
  }

  void store_states(const Cursor& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      if (!run.leaves(layer.reverse)) continue;
      const Matrix<T> h = state(at, index)[layer.reverse || run.length % 2];
      copy_row(call_.layers[index].final_state[run.sequence], h[i], units);
    }
  }

  const Job& job_;
  const ForwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  const std::vector<Pass>& passes_;
  Tape<T> tape_;
  Buffer workspace_;
  Driver driver_;
  std::vector<ForwardWeights<T>> weights_;
  std::vector<Room> rooms_;
  std::vector<State> states_;  // [team][layer]
};

}  // namespace fastrnn::FASTRNN_ISA
