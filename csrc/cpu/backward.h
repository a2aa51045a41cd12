// The backward engine: the forward engine's loops, with passes, layers and time turned round. For
// each block a layer runs its recurrence step by step, then takes the gradients of its weights and
// of its input as products over the whole block.
#pragma once

#include <vector>

#include "cpu/driver.h"
#include "cpu/pointwise.h"
#include "cpu/tape.h"
#include "cpu/weight_sums.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Backward {
 public:
  Backward(const Job& job, const BackwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()) {
    Arena saved(job.tape.data());
    tape_.lay_out(saved, job);
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); });
  }

  void run() const {
    const std::vector<Pass>& passes = job_.network.passes();
    driver_.run(
        job_,
        [this](Team& everyone) {
          clear_gaps(call_.dx, job_.network.width(0), job_.schedule, everyone);
        },
        [&](const Cursor<T>& at) {
          for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) run_pass(at, *pass);
        },
        [this](Team& everyone) { total_weight_sums(everyone); });
  }

 private:
  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    driver_.lay_out(arena, job_, /*hands_over=*/true);
    operands_.clear(), sums_.clear();
    for (int thread = 0; thread < plan.teams * plan.members; ++thread) {
      operands_.push_back(take_panels<T>(arena, plan.block_rows, job_.network.widest()));
    }
    for (int team = 0; team < plan.teams; ++team) {
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        sums_.emplace_back(arena, layers_[i], team == 0 ? &call_.layers[i].gradients : nullptr);
      }
    }
  }

  void run_pass(const Cursor<T>& at, const Pass& pass) const {
    const Layer& top = layers_[pass.layers.end - 1];
    at.team.meet();  // The stage above has written all its gradient.
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) start_layer(at, i);
    at.desk.walk.start(job_.schedule, at.group, !top.reverse);
    while (at.desk.walk.advance()) {
      gather(at.above(top), source(at, pass, at.block()), at.all_rows(), at.share(top.units));
      if (at.desk.prefetcher) plan_prefetches(at, pass);
      for (Index i = pass.layers.end - 1; i >= pass.layers.begin; --i) {
        run_recurrence(at, i);
        add_weight_gradients(at, i);
        pass_down(at, pass, i);
      }
    }
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) finish_layer(at, i);
  }

  // The carry of a run is the gradient of its state.
  void start_layer(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = at.share(layer.units);
    const Matrix<T> carry = at.carry(index);
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      const T* given = state_of(run, call_.layers[index].final_gradient, run.leaves(layer.reverse));
      given ? copy_row(carry[i], given, units) : clear_padded(carry[i], units);
    }
  }

  void finish_layer(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = at.share(layer.units);
    const Matrix<T> carry = at.carry(index), result = call_.layers[index].initial_gradient;
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      if (!run.enters(layer.reverse)) continue;
      copy_row(result[run.sequence], run.takes_state(layer.reverse) ? carry[i] : nullptr, units);
    }
  }

  // Turns the gradient of the block's output into that of its sums, dz.
  void run_recurrence(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = at.share(layer.units);
    const Matrix<T> gradient = at.above(layer), carry = at.carry(index);
    const Matrix<const T> h = saved_output(at, layer, at.block());
    const auto differentiate = pointwise<T>(layer.activation).backward;
    for (const Step& step : at.block()) {
      const Matrix<T> dz = gradient.from(step.row);
      differentiate(dz, carry, h.from(step.row), step.runs, units);
      Exchange<T>(at.team, at.mailboxes, dz, step.runs, layer.units)
          .complete_and_multiply(
              {dz, {}, carry, step.runs, layer.units, units, at.desk.prefetcher, step.is_odd()},
              tape_.layers[index].w_hh);
    }
  }

  void add_weight_gradients(const Cursor<T>& at, Index index) const {
    const Layer& layer = layers_[index];
    const Block& block = at.block();
    const WeightSums<T>& sums = sums_of(at.team_index, index);
    const bool first = block.is_first && &at.group == job_.schedule.groups(at.team_index).data();
    const SumsBlock<T> dz{at.above(layer), block.rows, at.share(layer.units), first,
                          at.desk.prefetcher};
    const Panels<T> operand = operands_[at.thread];
    pack(operand, saved_input(at, layer, block), block.rows, whole_vectors(layer.inputs));
    sums.add_to_w_ih(dz, operand);
    pack_previous_states(at, index, operand);
    sums.add_to_w_hh(dz, operand);
    sums.add_to_bias(dz);
  }

  // The tape may be read past the end of a row: the extra columns of the product are dropped.
  static Range whole_vectors(Index columns) { return {0, round_up(columns, kLanes<T>)}; }

  // The forward pass came to a row from the step that this walk visits next, or started there.
  void pack_previous_states(const Cursor<T>& at, Index index, Panels<T> operand) const {
    const Layer& layer = layers_[index];
    const Range units = whole_vectors(layer.units);
    const Matrix<const T> h = saved_output(at, layer, at.block());
    const Matrix<const T> initial = tape_.layers[index].initial_state;
    for (const Step& step : at.block()) {
      const Index previous = layer.reverse ? step.row + step.runs : step.row - step.next_runs;
      pack(operand.from(step.row), h.from(previous), step.continuing(), units);
      if (step.continuing() == step.runs) continue;
      pack(operand.from(step.row + step.continuing()), {}, step.runs - step.continuing(), units);
      for (Index i = step.continuing(); initial && i < step.runs; ++i) {
        const Run& run = at.group.runs[i];
        if (run.takes_state(layer.reverse))
          pack(operand.from(step.row + i), initial.from(run.sequence), 1, units);
      }
    }
  }

  // The gradient of a layer's input stays on the desk for the layer below, or leaves the pass.
  void pass_down(const Cursor<T>& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    if (layer.level == 0 && !call_.dx.values) return;
    const Matrix<T> dx = at.below(layer);
    const Range inputs = at.share(layer.inputs);
    // The second half of a bidirectional level has gone first, and left its part in the target.
    const bool adds = layer.column + layer.units < job_.network.width(layer.level + 1);
    if (adds) gather(dx, target(at, pass), at.all_rows(), inputs);
    multiply(Product<T>{at.above(layer), adds ? dx : Matrix<T>{}, dx, at.block().rows, layer.units,
                        inputs, at.desk.prefetcher},
             tape_.layers[index].w_ih);
    if (index == pass.layers.begin) scatter(target(at, pass), dx, at.all_rows(), inputs);
  }

  // The rest of this block's traffic, and what the next will read first.
  void plan_prefetches(const Cursor<T>& at, const Pass& pass) const {
    const Block& next = at.next_block();
    const Layer &bottom = layers_[pass.layers.begin], &top = layers_[pass.layers.end - 1];
    Prefetcher& prefetcher = at.desk.prefetcher;
    prefetcher.clear();
    prefetcher.add(saved_input(at, bottom, at.block()), at.all_rows(), {0, bottom.inputs});
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
      prefetcher.add(saved_output(at, layers_[i], next), {0, next.rows}, {0, layers_[i].units});
    }
    prefetch_later(prefetcher, target(at, pass), at.all_rows(), at.share(bottom.inputs));
    prefetch_later(prefetcher, source(at, pass, next), {0, next.rows}, at.share(top.units));
  }

  // The gradient of a pass's output.
  BlockRows<const T> source(const Cursor<T>& at, const Pass& pass, const Block& block) const {
    const Index column = layers_[pass.layers.end - 1].column;
    if (pass.stage == job_.network.passes().back().stage) return {call_.dy, block, column};
    return {at.handover.below(pass.stage + 1), block, column};
  }

  // The gradient of a pass's input.
  BlockRows<T> target(const Cursor<T>& at, const Pass& pass) const {
    if (pass.stage == 0) return {call_.dx.values, at.block()};
    return {at.handover.below(pass.stage), at.block()};
  }

  Matrix<const T> saved_input(const Cursor<T>& at, const Layer& layer, const Block& block) const {
    return tape_.levels[layer.level].from(at.group.first_row + block.first_row);
  }

  Matrix<const T> saved_output(const Cursor<T>& at, const Layer& layer, const Block& block) const {
    return tape_.levels[layer.level + 1].from(at.group.first_row + block.first_row, layer.column);
  }

  const WeightSums<T>& sums_of(int team, Index layer) const {
    return sums_[team * layers_.size() + layer];
  }

  void total_weight_sums(Team& everyone) const {
    everyone.meet();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Range units = everyone.share(layers_[i].units);
      const WeightSums<T>& total = sums_of(0, i);
      // A team with no rows never started its sums.
      if (!job_.schedule.has_rows(0)) total.clear(units);
      for (int team = 1; team < job_.plan.teams; ++team) {
        if (job_.schedule.has_rows(team)) total.add(sums_of(team, i), units);
      }
      total.write_bias(call_.layers[i].gradients.b_ih, units);
      total.write_bias(call_.layers[i].gradients.b_hh, units);
    }
  }

  const Job& job_;
  const BackwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  Tape<T> tape_;
  Buffer workspace_;
  Driver<T> driver_;
  std::vector<Panels<T>> operands_;  // For each thread: a block of inputs or of previous states.
  std::vector<WeightSums<T>> sums_;  // [team][layer]
};

}  // namespace fastrnn::FASTRNN_ISA
