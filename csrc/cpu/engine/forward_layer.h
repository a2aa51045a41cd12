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
               const typename ForwardCall<T>::LayerArrays& arrays)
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
    for (Index i = 0; i < at_.group.size; ++i) {
      const Run& run = at_.group.runs[i];
      const auto given = [&](Matrix<const T> state) {
        return state_of(run, state, run.takes_state(layer_.reverse));
      };
      if (layer_.has_state) copy_row(h[i], given(arrays_.initial.h), {0, layer_.outputs});
      if (rows_.memory) start_row(rows_.memory[i], given(memory), units_);
      if (run.length == 0) leave(i, given(arrays_.initial.h));
    }
    if (layer_.has_state) {
      Product<T> product = carrying();
      aim(product, h, at_.group.size, at_.job.sweeps_back);
      return weights_.w_hh.apply(product, carried_);
    }
    carried_.for_each(false, [&](Range span) {
      for (Index i = 0; i < at_.group.size; ++i)
        start_row(rows_.carry[i], weights_.recurrent_bias.data, span);
    });
  }

  // Takes a block of input to the block above. `saved` starts at the block's first row.
  void run(Matrix<const T> input, const SavedRows<T>& saved) const {
    const Matrix<T> sums = at_.sums(layer_), output = at_.above(layer_);
    const Pointwise<T> cell = pointwise<T>(layer_.kind);
    Product<T> inputs{.a = input,
                      .start = weights_.input_bias,
                      .c = sums,
                      .rows = at_.block().rows,
                      .depth = layer_.inputs,
                      .prefetcher = at_.scratch.prefetcher,
                      .right_to_left = at_.job.sweeps_back};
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
      for (Index i = step.continuing(); i < step.runs; ++i) {
        if (at_.group.runs[i].leaves(layer_.reverse)) leave(i, h[i]);
      }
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
                       .right_to_left = step.is_odd()};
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
            .prefetcher = at_.scratch.prefetcher};
  }

  FASTRNN_INLINE void aim(Product<T>& product, Matrix<T> h, Index runs, bool right_to_left) const {
    product.a = h, product.rows = runs, product.right_to_left = right_to_left;
    if (!rows_.factors) return;
    combine_rows(rows_.dropped, h, rows_.factors, runs, {0, layer_.outputs}, std::multiplies());
    product.a = rows_.dropped;
  }

  // Writes the final state of a run's sequence.
  FASTRNN_INLINE void leave(Index run, const T* h) const {
    const Index sequence = at_.group.runs[run].sequence;
    copy_row(arrays_.final.h[sequence], h, outputs_);
    if (layer_.has_c()) copy_row(arrays_.final.c[sequence], rows_.memory[run], units_);
  }

  const Cursor<T>& at_;
  const Index index_;
  const Layer& layer_;
  const ForwardWeights<T>& weights_;
  const typename ForwardCall<T>::LayerArrays& arrays_;
  const RunRows<T> rows_;
  const Range units_, outputs_;  // This thread's shares.
  const Spans carried_;
};

}  // namespace fastrnn::FASTRNN_ISA
