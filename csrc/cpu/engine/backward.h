// The backward engine: the forward engine's loops, with passes, layers and time turned round. For
// each block a layer runs its recurrence step by step, then takes the gradients of its weights and
// of its input as products over the whole block.
#pragma once

#include <vector>

#include "cpu/engine/backward_layer.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Backward {
 public:
  Backward(const Job& job, const BackwardCall<Stored<T>>& call)
      : job_(job), call_(call), layers_(job.network.layers()) {
    Arena saved(job.tape.data());
    tape_.lay_out(saved, job);
    workspace_ = Arena::allocate([&](Arena& arena) { lay_out(arena); }, Lifetime::call);
  }

  void run(const Interrupted& interrupted) const {
    const std::vector<Pass>& passes = job_.network.passes();
    driver_.run(
        job_, interrupted,
        [this](Team& everyone, Team&) {
          clear_gaps(call_.dx, job_.network.width(0), job_.schedule, everyone);
          for (const BackwardWeights<T>& layer : weights_) layer.prepare(everyone);
          everyone.meet();
        },
        [&](const Cursor<T>& at) {
          for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) run_pass(at, *pass);
        },
        [this](Team& everyone) { total_weight_sums(everyone); });
  }

 private:
  void lay_out(Arena& arena) {
    const Plan& plan = job_.plan;
    driver_.lay_out(arena, job_, Direction::backward, /*hands_over=*/true);
    weights_.clear(), operands_.clear(), sums_.clear();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      weights_.emplace_back(arena, layers_[i], call_.layers[i].weights, plan.packing[i].backward,
                            plan.format, layers_[i].level > 0 || call_.dx.values);
    }
    Index widest = job_.network.widest();
    for (const Layer& layer : layers_) widest = std::max(widest, layer.units);
    for (int thread = 0; thread < plan.teams * plan.members; ++thread) {
      operands_.push_back(take_panels<T>(arena, plan.block_rows, widest));
    }
    begun_.assign(plan.replicas() * layers_.size() * plan.threads_per_replica(), false);
    for (int replica = 0; replica < plan.replicas(); ++replica) {
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        sums_.emplace_back(arena, layers_[i], call_.layers[i].gradients, replica > 0);
      }
    }
  }

  BackwardLayer<T> part_in(const Cursor<T>& at, Index layer) const {
    return {at, layer, tape_, weights_[layer]};
  }

  void run_pass(const Cursor<T>& at, const Pass& pass) const {
    const Layer& top = layers_[pass.layers.end - 1];
    at.team.meet();  // The stage above has written all its gradient.
    at.pipeline.between_passes([&] {
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i)
        part_in(at, i).start(call_.layers[i].final_gradient);
    });
    at.scratch.walk.start(job_.schedule, at.group, !top.reverse);
    while (at.advance()) {
      gather(at.above(top), source(at, pass, at.block()), at.all_rows(), at.share(top.outputs));
      if (at.scratch.prefetcher) plan_prefetches(at, pass);
      for (Index i = pass.layers.end - 1; i >= pass.layers.begin; --i) {
        const BackwardLayer<T> layer = part_in(at, i);
        at.pipeline.await_turn(i);
        layer.run_recurrence(bool(call_.layers[i].initial_gradient.h));
        at.pipeline.end_turn(i);
        if (const auto* const deferred = static_cast<const DeferredSums<T>*>(call_.deferred))
          layer.defer_weight_gradients(deferred->waiting(i), deferred->first_new_row());
        char& begun = has_begun(at.replica, i, at.team.member());
        layer.add_weight_gradients(sums_of(at.replica, i), !begun, operands_[at.thread]);
        if (!begun) begun = true;  // A needless write would take the line from other cores.
        pass_down(at, pass, i);
      }
    }
    at.pipeline.between_passes([&] {
      for (Index i = pass.layers.begin; i < pass.layers.end; ++i)
        part_in(at, i).finish(call_.layers[i].initial_gradient);
    });
  }

  // The gradient of a layer's input stays in scratch memory for the layer below, or leaves the
  // pass.
  void pass_down(const Cursor<T>& at, const Pass& pass, Index index) const {
    const Layer& layer = layers_[index];
    if (!weights_[index].w_ih) return;
    const Matrix<T> dx = at.below(layer);
    const Range inputs = at.share(layer.inputs);
    // The second half of a bidirectional level has gone first, and left its part in the target.
    const bool adds = layer.column + layer.outputs < job_.network.width(layer.level + 1);
    if (adds) gather(dx, target(at, pass), at.all_rows(), inputs);
    weights_[index].w_ih.apply({.a = part_in(at, index).input_sums(),
                                .start = adds ? dx : Matrix<T>{},
                                .c = dx,
                                .rows = at.block().rows,
                                .depth = layer.sums(),
                                .columns = inputs,
                                .prefetcher = at.scratch.prefetcher,
                                .room = at.scratch.rounded});
    if (layer.column == 0) at.drop(layer, dx, inputs);
    if (index == pass.layers.begin) scatter(target(at, pass), dx, at.all_rows(), inputs);
  }

  // The rest of this block's traffic, and what the next will read first.
  void plan_prefetches(const Cursor<T>& at, const Pass& pass) const {
    const Block& next = at.next_block();
    const Layer &bottom = layers_[pass.layers.begin], &top = layers_[pass.layers.end - 1];
    Prefetcher& prefetcher = at.scratch.prefetcher;
    prefetcher.clear();
    prefetcher.add(tape_.levels[bottom.level].from(at.tape_row(at.block())), at.all_rows(),
                   {0, bottom.inputs});
    for (Index i = pass.layers.begin; i < pass.layers.end && tape_.output(layers_[i]); ++i) {
      prefetcher.add(tape_.output(layers_[i]).from(at.tape_row(next)), {0, next.rows},
                     {0, layers_[i].outputs});
    }
    prefetch_later(prefetcher, target(at, pass), at.all_rows(), at.share(bottom.inputs));
    prefetch_later(prefetcher, source(at, pass, next), {0, next.rows}, at.share(top.outputs));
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

  const WeightSums<T>& sums_of(int replica, Index layer) const {
    return sums_[replica * layers_.size() + layer];
  }

  // Whether a member has started its share of those sums. A replica with no rows never does.
  char& has_begun(int replica, Index layer, int member = 0) const {
    return begun_[(replica * layers_.size() + layer) * job_.plan.threads_per_replica() + member];
  }

  void total_weight_sums(Team& everyone) const {
    everyone.meet();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const WeightSums<T>& total = sums_of(0, i);
      if (!has_begun(0, i)) total.merge(nullptr, everyone);
      for (int replica = 1; replica < job_.plan.replicas(); ++replica) {
        if (has_begun(replica, i)) total.merge(&sums_of(replica, i), everyone);
      }
      for (const MatrixTotal<T>& matrix : total.matrices) matrix.finish(everyone);
    }
    everyone.meet();
    for (std::size_t i = 0; everyone.member() == 0 && i < layers_.size(); ++i)
      sums_of(0, i).bias.write(layers_[i], call_.layers[i].gradients);
  }

  const Job& job_;
  const BackwardCall<Stored<T>>& call_;
  const std::vector<Layer>& layers_;
  Tape<T> tape_;
  Buffer workspace_;
  Driver<T> driver_;
  std::vector<BackwardWeights<T>> weights_;
  std::vector<Panels<T>> operands_;  // For each thread: a block of inputs or of previous states.
  std::vector<WeightSums<T>> sums_;  // [replica][layer]
  mutable std::vector<char> begun_;
};

}  // namespace fastrnn::FASTRNN_ISA
