// The forward engine. For each group of runs, each pass and each block of time, a thread gathers
// the input and takes it through the pass's layers: one product for all the block's inputs, then
// the recurrence step by step. Each member of a team computes its own share of the units.
#pragma once

#include <array>
#include <vector>

#include "cpu/engine/forward_layer.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Forward {
 public:
  Forward(Job& job, const ForwardCall<Stored<T>>& call)
      : job_(job), call_(call), layers_(job.network.layers()) {
    if (job.save) job.tape = Arena::allocate([&](Arena& arena) { tape_.lay_out(arena, job); });
    workspace_ = Arena::allocate(
        [&](Arena& arena) {
          own_weights_.clear();
          for (int copy = 0; !call.packed && copy < job.plan.weight_copies(); ++copy) {
            for (std::size_t i = 0; i < layers_.size(); ++i)
              own_weights_.emplace_back(arena, layers_[i], call.layers[i].weights,
                                        job.plan.packing[i].forward, job.plan.format);
          }
          driver_.lay_out(arena, job, Direction::forward, /*hands_over=*/!job.save);
        },
        Lifetime::call);
  }

  void run(const Interrupted& interrupted) const {
    driver_.run(
        job_, interrupted, [this](Team& everyone, Team& members) { prepare(everyone, members); },
        [this](const Cursor<T>& at) {
          for (const Pass& pass : job_.network.passes()) run_pass(at, pass);
        },
        [](Team&) {});
    if (call_.last) write_last();
  }

 private:
  // It is the top level's final states, side by side.
  void write_last() const {
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      if (layer.level + 1 < job_.network.levels()) continue;
      const Index together = layer.outputs == job_.network.outputs() ? job_.sequences : 1;
      for (Index row = 0; row < job_.sequences; row += together)
        convert(call_.last[row] + layer.column, call_.layers[i].final.h[row],
                together * layer.outputs);
    }
  }

  void prepare(Team& everyone, Team& members) const {
    touch_together(&job_.tape, everyone);
    clear_gaps(call_.y, job_.network.width(job_.network.levels()), job_.schedule, everyone);
    for (std::size_t i = 0; job_.save && i < layers_.size(); ++i) {
      if (!layers_[i].has_state) continue;
      copy_rows(tape_.layers[i].initial_h, call_.layers[i].initial.h,
                everyone.share(job_.sequences), {0, layers_[i].outputs});
    }
    if (call_.packed) return;
    Team& packers = job_.plan.shares_weights ? everyone : members;
    const ForwardWeights<T>* const weights = weights_of(everyone.member(), members);
    for (std::size_t i = 0; i < layers_.size(); ++i)
      weights[i].prepare(layers_[i], call_.layers[i].weights, packers);
    packers.meet();
  }

  // One for each layer.
  const ForwardWeights<T>* weights_of(int thread, const Team& members) const {
    if (call_.packed) return PackedStack<T>::of(call_.packed).layers.data();
    const int copy = job_.plan.shares_weights ? 0 : thread / members.members();
    return &own_weights_[copy * layers_.size()];
  }

  ForwardLayer<T> part_in(const Cursor<T>& at, Index layer) const {
    return {at, layer, weights_of(at.thread, at.team)[layer], call_.layers[layer]};
  }

  void run_pass(const Cursor<T>& at, const Pass& pass) const {
    const Layer& bottom = layers_[pass.layers.begin];
    const Range inputs{0, bottom.inputs};
    at.pipeline.between_passes([&] {
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i) part_in(at, i).start();
    });
    at.team.meet();  // The stage below has written all its output.
    at.scratch.walk.start(job_.schedule, at.group, bottom.reverse);
    while (at.advance()) {
      Matrix<const T> input = read_input(at, pass);
      scatter(saved_x(at, pass, at.block()), input, at.team.share(at.block().rows), inputs);
      if (at.scratch.prefetcher) plan_prefetches(at, pass);
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
        const Layer& layer = layers_[i];
        part_in(at, i).run(at.drop(layer, input, {0, layer.inputs}), saved_rows(at, i));
        input = at.above(layer);
        for (const BlockRows<T>& target : targets(at, pass, i)) {
          scatter(target, at.above(layer), at.all_rows(), at.share(layer.outputs));
        }
      }
    }
  }

  // A copy is quicker to sweep over many times, but a narrow layer hardly does.
  Matrix<const T> read_input(const Cursor<T>& at, const Pass& pass) const {
    const Layer& bottom = layers_[pass.layers.begin];
    const BlockRows<const T> rows = source(at, pass, at.block());
    const bool needs_padding = job_.plan.format != Format::exact && bottom.inputs % kLanes<T> != 0;
    if (rows.ordered() && bottom.sums() <= 16 * kLanes<T> && !needs_padding &&
        !job_.dropout.drops_input(bottom.level))
      return rows.ordered();
    gather(at.below(bottom), rows, at.all_rows(), {0, bottom.inputs});
    return at.below(bottom);
  }

  SavedRows<T> saved_rows(const Cursor<T>& at, Index layer) const {
    return job_.save ? tape_.layers[layer].rows.from(at.tape_row(at.block())) : SavedRows<T>{};
  }

  // What this block will write, then what the next will read and save.
  void plan_prefetches(const Cursor<T>& at, const Pass& pass) const {
    Prefetcher& prefetcher = at.scratch.prefetcher;
    prefetcher.clear();
    for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
      for (const BlockRows<T>& target : targets(at, pass, i)) {
        prefetch_later(prefetcher, target, at.all_rows(), at.share(layers_[i].outputs));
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
    return {job_.save && pass.layers.begin == 0 ? kept_rows(at, 0, 0) : Matrix<T>{}, block};
  }

  // Where a layer's output goes, other than to the next layer of its pass: to y, and to be kept.
  std::array<BlockRows<T>, 2> targets(const Cursor<T>& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    const bool top = layer.level + 1 == job_.network.levels();
    const bool kept = job_.save || (!top && index + 1 == pass.layers.end);
    const Matrix<T> rows = kept ? kept_rows(at, layer.level + 1, pass.stage + 1) : Matrix<T>{};
    return {BlockRows<T>(top ? call_.y.values : Sequences<Stored<T>>{}, at.block(), layer.column),
            BlockRows(rows, at.block(), layer.column)};
  }

  // Where the input of `level` outlives its block: on the tape, or else until `stage` has read it.
  Matrix<T> kept_rows(const Cursor<T>& at, Index level, Index stage) const {
    return job_.save ? tape_.levels[level].from(at.group.first_row) : at.handover.below(stage);
  }

  const Job& job_;
  const ForwardCall<Stored<T>>& call_;
  const std::vector<Layer>& layers_;
  Tape<T> tape_;
  Buffer workspace_;
  std::vector<ForwardWeights<T>> own_weights_;  // [copy][layer], unless the model is packed.
  Driver<T> driver_;
};

}  // namespace fastrnn::FASTRNN_ISA
