// The backward engine: the forward engine's loops, with passes, layers and time turned round. For
// each block a layer runs its recurrence step by step, then takes the gradients of its weights and
// of its input as products over the whole block.
#pragma once

#include <vector>

#include "cpu/driver.h"
#include "cpu/handover.h"
#include "cpu/pointwise.h"
#include "cpu/rows.h"
#include "cpu/tape.h"
#include "cpu/weight_sums.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Backward {
 public:
  Backward(const Job& job, const BackwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()), passes_(job.network.passes()) {
    Arena saved(job.tape.data());
    tape_.lay_out(saved, job);
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); });
  }

  void run() const {
    driver_.run(
        [this](Team& everyone) { clear_gaps(call_.dx, job_.network.width(0), job_.schedule, everyone); },
        [this](const Cursor& at) {
          for (auto pass = passes_.rbegin(); pass != passes_.rend(); ++pass) run_pass(at, *pass);
        },
        [this](Team& everyone) { total_weight_sums(everyone); });
  }

 private:
  // A team's memory.
  struct Room {
    T* gradients[2];  // A layer reads its output's in one and writes its input's to the other.
    Panels<T> input, previous_h;
    Handover<T> handover;
  };

  // A team's memory for one layer.
  struct LayerRoom {
    Matrix<T> state_gradient;
    WeightSums<T> sums;
  };

  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    Index inputs = 0, units = 0;
    for (const Layer& layer : layers_) inputs = std::max(inputs, layer.inputs), units = std::max(units, layer.units);
    const Index block_size = plan.block_rows * spread_stride<T>(std::max(inputs, units));
    rooms_.clear(), layer_rooms_.clear();
    for (int team = 0; team < plan.teams; ++team) {
      rooms_.push_back({{arena.take<T>(block_size), arena.take<T>(block_size)},
                        take_panels<T>(arena, plan.block_rows, inputs),
                        take_panels<T>(arena, plan.block_rows, units),
                        Handover<T>(arena, job_, passes_, team)});
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        layer_rooms_.push_back({arena.take_matrix<T>(plan.group_size, spread_stride<T>(layers_[i].units)),
                                WeightSums<T>(arena, layers_[i], team == 0 ? &call_.layers[i].gradients : nullptr)});
      }
    }
    driver_.lay_out(arena, job_);
  }

  void run_pass(const Cursor& at, const Pass& pass) const {
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) load_state_gradients(at, i);
    at.walk.start(job_.schedule, at.group, !layers_[pass.layers.begin].reverse);
    while (at.walk.advance()) {
      if (at.prefetcher) plan_prefetches(at, pass);
      for (Index i = pass.layers.end - 1; i >= pass.layers.begin; --i) run_layer(at, pass, i);
    }
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) store_state_gradients(at, i);
  }

  void run_layer(const Cursor& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    const Room& room = rooms_[at.team_index];
    const Block& block = at.block();
    const Range units = share_of<T>(at.team, layer.units);
    const Matrix<T> gradient{room.gradients[index % 2], spread_stride<T>(layer.units)};
    const bool starts_sums = block.is_first && &at.group == job_.schedule.groups(at.team_index).data();

    at.team.meet();  // Every member has finished with the room.
    if (index + 1 == pass.layers.end) copy_rows(gradient, source(at, pass, block), {0, block.rows}, units);
    pack_operands(at, index);
    run_recurrence(at, index, gradient);
    layer_room(at.team_index, index).sums.add_block(gradient, room.input, room.previous_h, block.rows, units, starts_sums, at.prefetcher);
    pass_down(at, pass, index, gradient);
  }

  // Turns the gradient of the block's output into that of its sums.
  void run_recurrence(const Cursor& at, Index index, Matrix<T> gradient) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    const auto differentiate = pointwise<T>(layer.activation).backward;
    const Matrix<T> dh = layer_room(at.team_index, index).state_gradient;
    const Matrix<const T> h = saved_output(at, layer, at.block());
    for (const Step& step : at.block()) {
      const Matrix<T> dz = gradient.from(step.row);
      const bool odd = step.number % 2;
      differentiate(dz, dh, h.from(step.row), step.runs, units);
      at.team.meet();
      multiply(Product<T>{dz, {}, dh, step.runs, layer.units, units, at.prefetcher, odd}, tape_.layers[index].w_hh);
    }
  }

  // The input and the previous state of each row, for the gradients of the weights.
  void pack_operands(const Cursor& at, Index index) const {
    const Layer& layer = layers_[index];
    const Room& room = rooms_[at.team_index];
    pack(room.input, saved_input(at, layer, at.block()), at.block().rows, share_of<T>(at.team, layer.inputs));
    const Range units = share_of<T>(at.team, layer.units);
    const Matrix<const T> h = saved_output(at, layer, at.block());
    const Matrix<const T> initial = tape_.layers[index].initial_state;
    for (const Step& step : at.block()) {
      // The forward pass came from the step that this walk visits next, or started here.
      const Matrix<const T> previous = h.from(layer.reverse ? step.row + step.runs : step.row - step.next_runs);
      const Index continuing = std::min(step.runs, step.next_runs);
      pack(room.previous_h.from(step.row), previous, continuing, units);
      for (Index i = continuing; i < step.runs; ++i) {
        const Run& run = at.group.runs[i];
        const Matrix<const T> state{state_of(run, initial, run.takes_state(layer.reverse)), 0};
        pack(room.previous_h.from(step.row + i), state, 1, units);
      }
    }
  }

  // The gradient of a layer's input stays in the room for the layer below, or leaves the pass.
  void pass_down(const Cursor& at, const Pass& pass, Index index, Matrix<const T> dz) const {
    const Layer& layer = layers_[index];
    if (layer.level == 0 && !call_.dx.values) return;
    const Matrix<T> dx{rooms_[at.team_index].gradients[(index + 1) % 2], spread_stride<T>(layer.inputs)};
    const Range rows{0, at.block().rows}, inputs = share_of<T>(at.team, layer.inputs);
    // The second direction of a level has gone first, and left its part in the target.
    const bool adds = layer.column + layer.units < job_.network.width(layer.level + 1);
    if (adds) copy_rows(dx, target(at, pass), rows, inputs);
    multiply(Product<T>{dz, adds ? dx : Matrix<T>{}, dx, rows.end, layer.units, inputs, at.prefetcher}, tape_.layers[index].w_ih);
    if (index == pass.layers.begin) copy_rows(target(at, pass), dx, rows, inputs);
  }

  // What this block will write, then what the next will read.
  void plan_prefetches(const Cursor& at, const Pass& pass) const {
    const Block& next = at.walk.upcoming();
    const Layer &bottom = layers_[pass.layers.begin], &top = layers_[pass.layers.end - 1];
    const Range inputs = share_of<T>(at.team, bottom.inputs);
    at.prefetcher.clear();
    at.prefetcher.add(target(at, pass), {0, at.block().rows}, inputs);
    at.prefetcher.add(source(at, pass, next), {0, next.rows}, share_of<T>(at.team, top.units));
    at.prefetcher.add(saved_input(at, bottom, next), {0, next.rows}, inputs);
    for (const Layer* layer = &bottom; layer <= &top; ++layer) {
      at.prefetcher.add(saved_output(at, *layer, next), {0, next.rows}, share_of<T>(at.team, layer->units));
    }
  }

  // The gradient of a pass's output.
  BlockRows<const T> source(const Cursor& at, const Pass& pass, const Block& block) const {
    const Index column = layers_[pass.layers.end - 1].column;
    if (pass.stage == passes_.back().stage) return BlockRows(call_.dy, block).from_column(column);
    return {rooms_[at.team_index].handover.below(pass.stage + 1).from(0, column), block};
  }

  // The gradient of a pass's input.
  BlockRows<T> target(const Cursor& at, const Pass& pass) const {
    if (pass.stage == 0) return {call_.dx.values, at.block()};
    return {rooms_[at.team_index].handover.below(pass.stage), at.block()};
  }

  Matrix<const T> saved_input(const Cursor& at, const Layer& layer, const Block& block) const {
    return tape_.levels[layer.level].from(at.group.first_row + block.first_row);
  }

  Matrix<const T> saved_output(const Cursor& at, const Layer& layer, const Block& block) const {
    return tape_.levels[layer.level + 1].from(at.group.first_row + block.first_row, layer.column);
  }

  const LayerRoom& layer_room(int team, Index layer) const {
    return layer_rooms_[team * layers_.size() + layer];
  }

  void load_state_gradients(const Cursor& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    const Matrix<T> dh = layer_room(at.team_index, index).state_gradient;
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      copy_row(dh[i], state_of(run, call_.layers[index].final_gradient, run.leaves(layer.reverse)), units);
    }
  }

  void store_state_gradients(const Cursor& at, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = share_of<T>(at.team, layer.units);
    const Matrix<T> dh = layer_room(at.team_index, index).state_gradient;
    for (Index i = 0; i < at.group.size; ++i) {
      const Run& run = at.group.runs[i];
      if (!run.enters(layer.reverse)) continue;
      copy_row(call_.layers[index].initial_gradient[run.sequence], run.takes_state(layer.reverse) ? dh[i] : nullptr, units);
    }
  }

  void total_weight_sums(Team& everyone) const {
    everyone.meet();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Range units = everyone.share(layers_[i].units);
      const WeightSums<T>& total = layer_room(0, i).sums;
      // A team with no rows never started its sums.
      if (!job_.schedule.has_rows(0)) total.clear(units);
      for (int team = 1; team < job_.plan.teams; ++team) {
        if (job_.schedule.has_rows(team)) total.add(layer_room(team, i).sums, units);
      }
      total.write_bias(call_.layers[i].gradients.b_ih, units);
      total.write_bias(call_.layers[i].gradients.b_hh, units);
    }
  }

  const Job& job_;
  const BackwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  const std::vector<Pass>& passes_;
  Tape<T> tape_;
  Buffer workspace_;
  Driver driver_;
  std::vector<Room> rooms_;
  std::vector<LayerRoom> layer_rooms_;  // [team][layer]
};

}  // namespace fastrnn::FASTRNN_ISA
