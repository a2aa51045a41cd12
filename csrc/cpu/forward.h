// The forward engine. For each group of runs, each pass and each block of time, a team gathers the
// input and takes it through the pass's layers: one product for all the block's inputs, then the
// recurrence step by step. Each member computes its own share of the units.
#pragma once

#include <vector>

#include "cpu/dots.h"
#include "cpu/pointwise.h"
#include "cpu/rows.h"
#include "cpu/stages.h"
#include "cpu/tape.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Forward {
 public:
  Forward(Job& job, const ForwardCall<T>& call)
      : job_(job), call_(call), layers_(job.network.layers()), passes_(job.network.passes()) {
    if (call.save) job.tape = Arena::allocate([&](Arena& arena) { tape_ = Tape<T>(arena, job); });
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); });
  }

  void run() {
    run_in_teams(job_.plan.teams, job_.plan.members, [this](Worker& worker) {
      Team& everyone = worker.everyone;
      if (everyone.members() > 1) job_.tape.touch(everyone.member(), everyone.members());
      clear_gaps(call_.y, job_.network.width(job_.network.levels()), job_.schedule, everyone);
      everyone.meet();
      for (std::size_t i = 0; i < layers_.size(); ++i) prepare_layer(i, everyone);
      everyone.meet();
      BlockWalk block = walks_[everyone.member()];
      for (int team = worker.first_job; team < job_.plan.teams; team += worker.job_stride) {
        for (const Group& group : job_.schedule.groups(team)) {
          for (const Pass& pass : passes_) run_pass({worker.team, rooms_[team], group, block}, pass);
        }
      }
    });
  }

 private:
  // A matrix that the plan leaves unpacked has no panels.
  struct PreparedLayer {
    Panels<T> w_ih, w_hh;
    T* bias;
  };

  // A team's memory.
  struct Room {
    T* input;
    T* outputs[2];  // Layers alternate between them.
    // Two for each layer. Step s reads one and writes the other, so members meet only once a step.
    Matrix<T>* states;
    Handover<T> handover;
  };

  struct Context {
    Team& team;
    const Room& room;
    const Group& group;
    BlockWalk& block;
  };

  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    prepared_.clear();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      const auto panels = [&](bool packed, Index depth) {
        return packed ? take_panels<T>(arena, depth, layer.units) : Panels<T>{};
      };
      prepared_.push_back({panels(plan.packing[i].w_ih, layer.inputs),
                           panels(plan.packing[i].w_hh, layer.units), arena.take<T>(layer.units)});
    }
    const Index block_size = plan.forward_rows * spread_stride<T>(job_.network.widest());
    rooms_.clear();
    states_.resize(2 * layers_.size() * plan.teams);
    for (int team = 0; team < plan.teams; ++team) {
      Matrix<T>* states = &states_[2 * layers_.size() * team];
      for (std::size_t i = 0; i < 2 * layers_.size(); ++i) {
        states[i] = arena.take_matrix<T>(plan.group_size, spread_stride<T>(layers_[i / 2].units));
      }
      rooms_.push_back({arena.take<T>(block_size),
                        {arena.take<T>(block_size), arena.take<T>(layers_.size() > 1 ? block_size : 0)},
                        states,
                        call_.save ? Handover<T>() : Handover<T>(arena, job_, passes_, team)});
    }
    walks_.clear();
    for (int i = 0; i < plan.teams * plan.members; ++i) walks_.emplace_back(arena, plan.forward_rows);
  }

  void prepare_layer(Index index, const Team& everyone) const {
    const Layer& layer = layers_[index];
    const Weights<const T>& weights = call_.layers[index].weights;
    const PreparedLayer& prepared = prepared_[index];
    const Range units = everyone.share(layer.units, kLineElements<T>);
    if (prepared.w_ih) pack_transposed(prepared.w_ih, weights.w_ih, layer.inputs, units);
    if (prepared.w_hh) pack_transposed(prepared.w_hh, weights.w_hh, layer.units, units);
    for (Index unit = units.begin; unit < units.end; ++unit) {
      prepared.bias[unit] = (weights.b_ih ? weights.b_ih[unit] : 0) + (weights.b_hh ? weights.b_hh[unit] : 0);
    }
    if (!call_.save) return;
    const auto& saved = tape_.layers[index];
    pack(saved.w_ih, weights.w_ih, units, layer.inputs);
    pack(saved.w_hh, weights.w_hh, units, layer.units);
    copy_rows(saved.initial_state, call_.layers[index].initial_state,
              everyone.share(job_.schedule.sequences()), {0, layer.units});
  }

  void run_pass(const Context& context, const Pass& pass) const {
    const auto& [team, room, group, block] = context;
    team.meet();  // The stage below has written all its output.
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) load_states(context, i);
    block.start(job_.schedule, group, layers_[pass.layers.begin].reverse);
    while (block.advance()) {
      Matrix<T> values = gather_input(context, pass);
      team.meet();
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
        const Matrix<T> output{room.outputs[i % 2], spread_stride<T>(layers_[i].units)};
        run_layer(context, i, values, output);
        scatter_output(context, pass, i, output);
        values = output;
      }
    }
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) store_states(context, i);
  }

  void run_layer(const Context& context, Index index, Matrix<const T> input, Matrix<T> output) const {
    const auto& [team, room, group, block] = context;
    const Layer& layer = layers_[index];
    const Weights<const T>& weights = call_.layers[index].weights;
    const PreparedLayer& prepared = prepared_[index];
    const Range units = team.share(layer.units, kLineElements<T>);
    const auto activate = pointwise<T>(layer.activation).forward;
    const Matrix<T>* states = room.states + 2 * index;

    apply({input, {prepared.bias, 0}, output, block.rows(), layer.inputs, units}, prepared.w_ih, weights.w_ih);
    bool state_is_zero = block.is_first() && !layer.has_state;
    for (const Step& step : block) {
      const Matrix<T> sums = output.from(step.row);
      const bool odd = step.number % 2;
      if (!state_is_zero) {
        apply({states[odd], sums, sums, step.runs, layer.units, units, odd}, prepared.w_hh, weights.w_hh);
      }
      state_is_zero = false;
      activate(sums, states[!odd], step.runs, units);
      team.meet();
    }
  }

  static void apply(const Product<T>& product, Panels<T> packed, Matrix<const T> unpacked) {
    packed ? multiply(product, packed) : multiply_by_dots(product, unpacked);
  }

  Matrix<T> gather_input(const Context& context, const Pass& pass) const {
    const auto& [team, room, group, block] = context;
    const Layer& layer = layers_[pass.layers.begin];
    const Matrix<T> input{room.input, spread_stride<T>(layer.inputs)};
    const Range rows = team.share(block.rows()), columns{0, layer.inputs};
    if (pass.stage > 0) {
      copy_rows(input, kept_rows(context, layer.level, pass.stage), rows, columns);
    } else {
      copy_rows(input, BlockRows(call_.x, block), rows, columns);
      if (call_.save && layer.column == 0) copy_rows(kept_rows(context, 0, 0), input, rows, columns);
    }
    return input;
  }

  void scatter_output(const Context& context, const Pass& pass, Index index, Matrix<T> output) const {
    const Layer& layer = layers_[index];
    const Range rows{0, context.block.rows()};
    const Range units = context.team.share(layer.units, kLineElements<T>);
    const bool top = layer.level + 1 == job_.network.levels();
    if (top) copy_rows(BlockRows(call_.y.values, context.block).from_column(layer.column), output, rows, units);
    if (call_.save || (!top && index + 1 == pass.layers.end)) {
      copy_rows(kept_rows(context, layer.level + 1, pass.stage + 1).from_column(layer.column), output, rows, units);
    }
  }

  // Where the input of `level` outlives its block: on the tape, or else until `stage` has read it.
  BlockRows<T> kept_rows(const Context& context, Index level, Index stage) const {
    return {call_.save ? tape_.levels[level].from(context.group.first_row) : context.room.handover.below(stage), context.block};
  }

  // Into both copies, since a reversed run may start at an odd step or an even one.
  void load_states(const Context& context, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = context.team.share(layer.units, kLineElements<T>);
    for (Index i = 0; i < context.group.size; ++i) {
      const Run& run = context.group.runs[i];
      const T* given = state_of(run, call_.layers[index].initial_state.from(0, units.begin), run.takes_state(layer.reverse));
      for (int odd = 0; odd < 2; ++odd) {
        copy_or_clear(context.room.states[2 * index + odd][i] + units.begin, given, units.size());
      }
    }
  }

  void store_states(const Context& context, Index index) const {
    const Layer& layer = layers_[index];
    const Range units = context.team.share(layer.units, kLineElements<T>);
    for (Index i = 0; i < context.group.size; ++i) {
      const Run& run = context.group.runs[i];
      if (!run.leaves(layer.reverse)) continue;
      const bool odd = layer.reverse || run.length % 2;
      copy(call_.layers[index].final_state[run.sequence] + units.begin,
           context.room.states[2 * index + odd][i] + units.begin, units.size());
    }
  }

  const Job& job_;
  const ForwardCall<T>& call_;
  const std::vector<Layer>& layers_;
  const std::vector<Pass> passes_;
  Tape<T> tape_;
  Buffer workspace_;
  std::vector<PreparedLayer> prepared_;
  std::vector<Matrix<T>> states_;
  std::vector<Room> rooms_;
  std::vector<BlockWalk> walks_;
};

}  // namespace fastrnn::FASTRNN_ISA
