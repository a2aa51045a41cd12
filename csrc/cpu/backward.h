// The backward engine: the forward engine's loops, with passes, layers and time turned round. For
// each block a layer runs its recurrence step by step, then takes the gradients of its weights and
// of its input as products over the whole block.
#pragma once

#include <vector>

#include "cpu/pointwise.h"
#include "cpu/rows.h"
#include "cpu/stages.h"
#include "cpu/tape.h"
#include "cpu/weight_sums.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Backward {
 public:
  Backward(const Job& job, const BackwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()), passes_(job.network.passes()) {
    Arena saved(job.tape.data());
    tape_ = Tape<T>(saved, job);
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); });
  }

  void run() {
    run_in_teams(job_.plan.teams, job_.plan.members, [this](Worker& worker) {
      clear_gaps(call_.dx, job_.network.width(0), job_.schedule, worker.everyone);
      BlockWalk block = walks_[worker.everyone.member()];
      for (int team = worker.first_job; team < job_.plan.teams; team += worker.job_stride) {
        run_groups(worker.team, team, block);
      }
      worker.everyone.meet();
      for (std::size_t i = 0; i < layers_.size(); ++i) finish_layer(i, worker.everyone);
    });
  }

 private:
  // A team's memory.
  struct Room {
    T* gradients[2];  // A layer reads its output's in one and writes its input's to the other.
    Panels<T> input, previous_h;
    std::vector<Matrix<T>> state_gradients;
    std::vector<WeightSums<T>> sums;
    Handover<T> handover;
  };

  struct Context {
    Team& team;
    const Room& room;
    const Group& group;
    BlockWalk& block;
    bool first_group;
  };

  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    Index inputs = 0, units = 0;
    for (const Layer& layer : layers_) inputs = std::max(inputs, layer.inputs), units = std::max(units, layer.units);
    rooms_.assign(plan.teams, {});
    for (int team = 0; team < plan.teams; ++team) {
      Room& room = rooms_[team];
      for (T*& gradient : room.gradients) {
        gradient = arena.take<T>(plan.backward_rows * spread_stride<T>(std::max(inputs, units)));
      }
      room.input = take_panels<T>(arena, plan.backward_rows, inputs);
      room.previous_h = take_panels<T>(arena, plan.backward_rows, units);
      room.handover = Handover<T>(arena, job_, passes_, team);
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        room.state_gradients.push_back(arena.take_matrix<T>(plan.group_size, spread_stride<T>(layers_[i].units)));
        room.sums.emplace_back(arena, layers_[i], team == 0 ? &call_.layers[i].gradients : nullptr);
      }
    }
    walks_.clear();
    for (int i = 0; i < plan.teams * plan.members; ++i) walks_.emplace_back(arena, plan.backward_rows);
  }

  void run_groups(Team& team, int index, BlockWalk& block) const {
    const Room& room = rooms_[index];
    const std::vector<Group>& groups = job_.schedule.groups(index);
    // The first group has the longest runs. Its first block starts the sums, if there is one.
    if (groups.empty() || groups.front().rows == 0) {
      for (std::size_t i = 0; i < layers_.size(); ++i) room.sums[i].clear(team.share(layers_[i].units));
    }
    for (const Group& group : groups) {
      for (auto pass = passes_.rbegin(); pass != passes_.rend(); ++pass) {
        run_pass({team, room, group, block, &group == &groups.front()}, *pass);
      }
    }
  }

  void run_pass(const Context& context, const Pass& pass) const {
    const auto& [team, room, group, block, first_group] = context;
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) load_state_gradients(context, i);
    block.start(job_.schedule, group, !layers_[pass.layers.begin].reverse);
    while (block.advance()) {
      for (Index i = pass.layers.end - 1; i >= pass.layers.begin; --i) {
        const Matrix<T> gradient{room.gradients[i % 2], spread_stride<T>(layers_[i].units)};
        const Matrix<T> input_gradient{room.gradients[(i + 1) % 2], spread_stride<T>(layers_[i].inputs)};
        team.meet();  // Every member has finished with the room.
        if (i + 1 == pass.layers.end) gather_gradient(context, pass, gradient);
        pack_operands(context, i);
        run_recurrence(context, i, gradient);
        room.sums[i].add_block(gradient, room.input, room.previous_h, block.rows(),
                               team.share(layers_[i].units, kLineElements<T>), first_group && block.is_first());
        pass_down(context, pass, i, gradient, input_gradient);
      }
    }
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) store_state_gradients(context, i);
  }

  // Turns the gradient of the block's output into that of its sums.
  void run_recurrence(const Context& context, Index index, Matrix<T> gradient) const {
    const Layer& layer = layers_[index];
    const Range units = context.team.share(layer.units, kLineElements<T>);
    const auto differentiate = pointwise<T>(layer.activation).backward;
    const Matrix<T> state = context.room.state_gradients[index];
    const Matrix<const T> h = saved_rows(context, layer.level + 1, layer.column);
    for (const Step& step : context.block) {
      const Matrix<T> dz = gradient.from(step.row);
      differentiate(dz, state, h.from(step.row), step.runs, units);
      context.team.meet();
      multiply(Product<T>{dz, {}, state, step.runs, layer.units, units, step.number % 2 == 1}, tape_.layers[index].w_hh);
    }
  }

  // The input and the previous state of each row, for the gradients of the weights.
  void pack_operands(const Context& context, Index index) const {
    const Layer& layer = layers_[index];
    const Range inputs = context.team.share(layer.inputs, kLineElements<T>);
    const Range units = context.team.share(layer.units, kLineElements<T>);
    const Matrix<const T> x = saved_rows(context, layer.level, 0);
    const Matrix<const T> h = saved_rows(context, layer.level + 1, layer.column);
    const Matrix<const T> initial = tape_.layers[index].initial_state;
    for (Index row = 0; row < context.block.rows(); ++row) pack_row(context.room.input, row, x[row], inputs);
    for (const Step& step : context.block) {
      // The forward pass came from the step that this walk visits next.
      const Matrix<const T> previous = h.from(layer.reverse ? step.row + step.runs : step.row - step.next_runs);
      for (Index i = 0; i < step.runs; ++i) {
        const Run& run = context.group.runs[i];
        pack_row(context.room.previous_h, step.row + i,
                 i < step.next_runs ? previous[i] : state_of(run, initial, run.takes_state(layer.reverse)), units);
      }
    }
  }

  void gather_gradient(const Context& context, const Pass& pass, Matrix<T> gradient) const {
    const Layer& layer = layers_[pass.layers.end - 1];
    const BlockRows<const T> source =
        pass.stage == passes_.back().stage
            ? BlockRows<const T>(call_.dy, context.block)
            : BlockRows<const T>(context.room.handover.below(pass.stage + 1), context.block);
    copy_rows(gradient, source.from_column(layer.column), {0, context.block.rows()},
              context.team.share(layer.units, kLineElements<T>));
  }

  // The gradient of a layer's input. It stays in `result` for the layer below, or leaves the pass.
  void pass_down(const Context& context, const Pass& pass, Index index, Matrix<const T> dz, Matrix<T> result) const {
    const Layer& layer = layers_[index];
    if (layer.level == 0 && !call_.dx.values) return;
    const Range rows{0, context.block.rows()};
    const Range inputs = context.team.share(layer.inputs, kLineElements<T>);
    const BlockRows<T> target = pass.stage == 0 ? BlockRows<T>(call_.dx.values, context.block)
                                                : BlockRows<T>(context.room.handover.below(pass.stage), context.block);
    // The second direction of a level has gone first, and left its part there.
    const bool adds = layer.column + layer.units < job_.network.width(layer.level + 1);
    if (adds) copy_rows(result, target, rows, inputs);
    multiply(Product<T>{dz, adds ? result : Matrix<T>{}, result, rows.end, layer.units, inputs}, tape_.layers[index].w_ih);
    if (index == pass.layers.begin) copy_rows(target, result, rows, inputs);
  }

  Matrix<const T> saved_rows(const Context& context, Index level, Index column) const {
    return tape_.levels[level].from(context.group.first_row + context.block.first_row(), column);
  }

  void load_state_gradients(const Context& context, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = context.team.share(layer.units, kLineElements<T>);
    const Matrix<const T> given = call_.layers[index].final_gradient.from(0, units.begin);
    for (Index i = 0; i < context.group.size; ++i) {
      const Run& run = context.group.runs[i];
      copy_or_clear(context.room.state_gradients[index][i] + units.begin,
                    state_of(run, given, run.leaves(layer.reverse)), units.size());
    }
  }

  void store_state_gradients(const Context& context, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = context.team.share(layer.units, kLineElements<T>);
    for (Index i = 0; i < context.group.size; ++i) {
      const Run& run = context.group.runs[i];
      if (!run.enters(layer.reverse)) continue;
      const T* gradient = context.room.state_gradients[index][i] + units.begin;
      copy_or_clear(call_.layers[index].initial_gradient[run.sequence] + units.begin,
                    run.takes_state(layer.reverse) ? gradient : nullptr, units.size());
    }
  }

  void finish_layer(Index index, const Team& everyone) const {
    const Range units = everyone.share(layers_[index].units);
    const WeightSums<T>& total = rooms_.front().sums[index];
    for (std::size_t team = 1; team < rooms_.size(); ++team) total.add(rooms_[team].sums[index], units);
    total.write_bias(call_.layers[index].gradients.b_ih, units);
    total.write_bias(call_.layers[index].gradients.b_hh, units);
  }

  const Job& job_;
  const BackwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  const std::vector<Pass> passes_;
  Tape<T> tape_;
  Buffer workspace_;
  std::vector<Room> rooms_;
  std::vector<BlockWalk> walks_;
};

}  // namespace fastrnn::FASTRNN_ISA
