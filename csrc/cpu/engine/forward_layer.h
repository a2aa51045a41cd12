// One thread's part in one layer's forward recurrence.
#pragma once

#include <functional>

#include "cpu/engine/driver.h"
#include "cpu/engine/forward_weights.h"
#include "cpu/engine/pointwise.h"
#include "cpu/engine/tape.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class ForwardLayer {
 public:
  ForwardLayer(const Cursor<T>& at, Index index, const ForwardWeights<T>& weights,
               const typename ForwardCall<Stored<T>>::LayerArrays& arrays)
      : at_(at),
        index_(index),
        layer_(at.job.network.layers()[index]),
        weights_(weights),
        arrays_(arrays),
        rows_(at.rows_of(index)),
        units_(at.share(layer_.units)),
        outputs_(at.share(layer_.outputs)),
        carried_(gate_columns<T>(layer_.gates_from_h(), layer_.units, units_)) {}

  // The carry of a run is w_hh times its state, so a zero state needs no product.
  void start() const {
    const Matrix<T> h = at_.above(layer_);
    const Matrix<const T> memory = layer_.has_c() ? arrays_.initial.c : arrays_.initial.h;
    at_.draw_recurrent_dropout(layer_, rows_.factors);
    const Group& group = at_.group;
    const auto takes_state = [reverse = layer_.reverse](const Run& run) {
      return run.takes_state(reverse);
    };
    Range empty_runs{group.size, group.size};
    while (empty_runs.begin > 0 && group.run(empty_runs.begin - 1).length == 0) --empty_runs.begin;
    if (layer_.has_state || empty_runs.size() > 0)
      read_states(h, arrays_.initial.h, group, {0, layer_.outputs}, takes_state);
    if (rows_.memory) read_states(rows_.memory, memory, group, units_, takes_state);
    if (empty_runs.size() > 0) leave(empty_runs, h);
    if (layer_.has_state) {
      Product<T> product = carrying();
      aim(product, h, at_.group.size, at_.job.sweeps_back);
      return weights_.w_hh.apply(product, carried_);
    }
    carried_.for_each(false, [&](Range span) {
      start_rows<T>(rows_.carry, weights_.recurrent_bias, {0, group.size}, span);
    });
  }

  // Takes a block of input to the block above. `saved` starts at the block's first row.
  void run(Matrix<const T> input, const SavedRows<T>& saved) const {
    const Matrix<T> sums = at_.sums(layer_), output = at_.above(layer_);
    const Pointwise<T> cell = pointwise<T>(layer_.kind, layer_.units);
    Product<T> inputs{.a = input,
                      .start = weights_.input_bias,
                      .c = sums,
                      .rows = at_.block().rows,
                      .depth = layer_.inputs,
                      .prefetcher = at_.scratch.prefetcher,
                      .right_to_left = at_.job.sweeps_back,
                      .room = at_.scratch.rounded};
    weights_.w_ih.apply(inputs, gate_columns<T>(layer_.cell.gates, layer_.units, units_));
    Product<T> product = carrying();
    ForwardRows<T> rows{.recurrent = rows_.carry,
                        .inner = rows_.inner,
                        .memory = rows_.memory,
                        .width = layer_.units,
                        .units = units_};
    at_.pipeline.await_turn(index_);
    for (const Step& step : at_.block()) {
      const Matrix<T> h = output.from(step.row);
      rows.input = sums.from(step.row), rows.kept = saved.kept.from(step.row);
      rows.result = h, rows.rows = step.runs;
      layer_.has_inner_product() ? step_with_inner_product(cell, rows, step, saved)
                                 : cell.forward(rows);
      carry_on(product, h, step);
      if (step.continuing() < step.runs) leave({step.continuing(), step.runs}, h);
    }
    at_.pipeline.end_turn(index_);
  }

 private:
  void step_with_inner_product(const Pointwise<T>& cell, const ForwardRows<T>& rows,
                               const Step& step, const SavedRows<T>& saved) const {
    ForwardRows<T> to_operand = rows;
    to_operand.result = rows_.operand;
    (layer_.projects ? cell.forward : cell.gated_state)(to_operand);
    if (!layer_.projects && rows_.factors)
      combine_rows(rows_.operand, rows_.operand, rows_.factors, step.runs, units_,
                   std::multiplies());
    if (saved.operands)
      copy_rows(saved.operands.from(step.row), rows_.operand, {0, step.runs}, units_);
    Product<T> product{.a = rows_.operand,
                       .c = layer_.projects ? rows.result : rows_.inner,
                       .rows = step.runs,
                       .depth = layer_.units,
                       .prefetcher = at_.scratch.prefetcher,
                       .right_to_left = step.is_odd(),
                       .room = at_.scratch.rounded};
    weights_.inner.apply(product, outputs_, at_.exchange(rows_.operand, step.runs, layer_.units));
    if (!layer_.projects) cell.forward(rows);
  }

  // Completes a step's h, and makes the carry of the runs that go on.
  FASTRNN_INLINE void carry_on(Product<T>& product, Matrix<T> h, const Step& step) const {
    if (at_.team.members() == 1) {
      aim(product, h, step.continuing(), step.is_odd());
      return weights_.w_hh.apply(product, carried_);
    }
    Exchange<T> exchange = at_.exchange(h, step.runs, layer_.outputs);
    if (rows_.factors) exchange.complete();  // Dropping needs all of h.
    aim(product, h, step.continuing(), step.is_odd());
    weights_.w_hh.apply(product, carried_, exchange);
  }

  // The recurrent product, less what `aim` fills in at each step.
  Product<T> carrying() const {
    return {.start = weights_.recurrent_bias,
            .c = rows_.carry,
            .depth = layer_.outputs,
            .prefetcher = at_.scratch.prefetcher,
            .room = at_.scratch.rounded};
  }

  FASTRNN_INLINE void aim(Product<T>& product, Matrix<T> h, Index runs, bool right_to_left) const {
    product.a = h, product.rows = runs, product.right_to_left = right_to_left;
    if (!rows_.factors) return;
    combine_rows(rows_.dropped, h, rows_.factors, runs, {0, layer_.outputs}, std::multiplies());
    product.a = rows_.dropped;
  }

  // These runs have ended. Writes the final state of each sequence that ends with them.
  [[gnu::noinline]] void leave(Range runs, Matrix<T> h) const {
    const auto leaves = [reverse = layer_.reverse](const Run& run) { return run.leaves(reverse); };
    write_states(arrays_.final.h, h, at_.group, runs, outputs_, leaves);
    if (layer_.has_c())
      write_states(arrays_.final.c, rows_.memory, at_.group, runs, units_, leaves);
  }

  const Cursor<T>& at_;
  const Index index_;
  const Layer& layer_;
  const ForwardWeights<T>& weights_;
  const typename ForwardCall<Stored<T>>::LayerArrays& arrays_;
  const RunRows<T> rows_;
  const Range units_, outputs_;  // This thread's shares.
  const Spans carried_;
};

}  // namespace fastrnn::FASTRNN_ISA
