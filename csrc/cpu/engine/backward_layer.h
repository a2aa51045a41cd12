// One thread's part in one layer's backward recurrence, and in the gradients of its weights.
#pragma once

#include <functional>

#include "cpu/engine/backward_weights.h"
#include "cpu/engine/deferred_sums.h"
#include "cpu/engine/driver.h"
#include "cpu/engine/pointwise.h"
#include "cpu/engine/tape.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class BackwardLayer {
 public:
  BackwardLayer(const Cursor<T>& at, Index index, const Tape<T>& tape,
                const BackwardWeights<T>& weights)
      : at_(at),
        layer_(at.job.network.layers()[index]),
        weights_(weights),
        tape_(tape),
        saved_(tape.layers[index]),
        rows_(at.rows_of(index)),
        units_(at.share(layer_.units)),
        outputs_(at.share(layer_.outputs)) {}

  // The carry of a run is the gradient of its h.
  void start(const State<const T>& final_gradient) const {
    at_.draw_recurrent_dropout(layer_, rows_.factors);
    const auto leaves = [reverse = layer_.reverse](const Run& run) { return run.leaves(reverse); };
    read_states(rows_.carry, final_gradient.h, at_.group, outputs_, leaves);
    if (rows_.memory) read_states(rows_.memory, final_gradient.c, at_.group, units_, leaves);
  }

  void finish(const State<T>& initial_gradient) const {
    if (!initial_gradient.h) return;
    if (layer_.cell.memory == Memory::h)
      combine_rows(rows_.carry, rows_.carry, rows_.memory, at_.group.size, units_, std::plus());
    const Group& group = at_.group;
    for (Index i = 0; group.listed && i < group.size; ++i) {
      if (group.run(i).takes_state(layer_.reverse)) continue;
      clear_padded(rows_.carry[i], outputs_);
      if (layer_.has_c()) clear_padded(rows_.memory[i], units_);
    }
    const auto enters = [reverse = layer_.reverse](const Run& run) { return run.enters(reverse); };
    write_states(initial_gradient.h, rows_.carry, group, {0, group.size}, outputs_, enters);
    if (layer_.has_c())
      write_states(initial_gradient.c, rows_.memory, group, {0, group.size}, units_, enters);
  }

  // Turns the gradient of the block's output into that of its recurrent sums.
  void run_recurrence(bool wants_initial_gradient) const {
    const Matrix<T> gradient = at_.above(layer_), dsums = at_.sums(layer_);
    const Matrix<const T> kept = layer_.cell.kept ? saved_.rows.kept.from(first_row()) : output();
    const Pointwise<T> cell = pointwise<T>(layer_.kind, layer_.units);
    BackwardRows<T> rows{.more_dh = rows_.carry,
                         .dgated = rows_.inner,
                         .dmemory = rows_.memory,
                         .width = layer_.units,
                         .units = units_};
    for (const Step& step : at_.block()) {
      rows.dh = gradient.from(step.row), rows.kept = kept.from(step.row);
      rows.result = dsums.from(step.row), rows.rows = step.runs;
      layer_.has_inner_product() ? step_with_inner_product(cell, rows, step) : cell.backward(rows);
      weights_.w_hh.apply(
          {.a = rows.result,
           .c = rows_.carry,
           .rows = wants_initial_gradient || step.next_runs > 0 ? step.runs : 0,
           .depth = layer_.sums_from_h(),
           .columns = outputs_,
           .prefetcher = at_.scratch.prefetcher,
           .right_to_left = step.is_odd(),
           .room = at_.scratch.rounded},
          at_.exchange(rows.result, step.runs, layer_.units, layer_.sum_gradients()));
      if (rows_.factors)
        combine_rows(rows_.carry, rows_.carry, rows_.factors, step.runs, outputs_,
                     std::multiplies());
    }
  }

  // `panels` is scratch memory.
  void add_weight_gradients(const WeightSums<T>& totals, bool first, Panels<T> panels) const {
    totals.add(layer_, {at_.sums(layer_), at_.above(layer_), at_.block().rows}, at_.team, first,
               at_.scratch.prefetcher, at_.scratch.rounded, [&](Operand operand) {
                 return OperandRows<T>{panels, pack_operand(operand, panels)};
               });
  }

  // In place of that, leaves the block's rows to be multiplied with those of other calls.
  void defer_weight_gradients(const WaitingRows<T>& waiting, Index first_free_row) const {
    const Index row = first_free_row + first_row();
    copy_rows(waiting.dsums.from(row), at_.sums(layer_), at_.all_rows(),
              at_.share(layer_.sum_gradients() * layer_.units));
    if (waiting.dh) copy_rows(waiting.dh.from(row), at_.above(layer_), at_.all_rows(), outputs_);
    for (int operand = at_.team.member(); operand < kOperands; operand += at_.team.members()) {
      if (!waiting.operands[operand]) continue;
      const Panels<T> panels = waiting.operands[operand].from(row);
      const Range packed = pack_operand(Operand(operand), panels);
      for (const Range zeros : {Range{0, packed.begin}, Range{packed.end, at_.block().rows}})
        pack(panels.from(zeros.begin), {}, zeros.size(),
             {0, zeros.size() > 0 ? layer_.outputs : 0});
    }
  }

  // The gradient of the input's sums, which takes the place of that of the recurrent ones.
  Matrix<T> input_sums() const {
    const Matrix<T> dsums = at_.sums(layer_);
    if (layer_.cell.scales_last_sum) {
      copy_rows(dsums.from(0, layer_.sums() - layer_.units), dsums.from(0, layer_.sums()),
                at_.all_rows(), {0, layer_.units});
    }
    return dsums;
  }

 private:
  void step_with_inner_product(const Pointwise<T>& cell, BackwardRows<T> rows,
                               const Step& step) const {
    BackwardRows<T> to_operand = rows;
    to_operand.result = layer_.projects ? at_.above(layer_).from(step.row) : rows_.operand;
    const Matrix<T> operand = to_operand.result;
    layer_.projects ? combine_rows(operand, operand, rows_.carry, step.runs, outputs_, std::plus())
                    : cell.candidate_gradient(to_operand);
    weights_.inner.apply({.a = operand,
                          .c = rows_.inner,
                          .rows = step.runs,
                          .depth = layer_.outputs,
                          .columns = units_,
                          .prefetcher = at_.scratch.prefetcher,
                          .right_to_left = step.is_odd(),
                          .room = at_.scratch.rounded},
                         at_.exchange(operand, step.runs, layer_.outputs));
    if (layer_.projects) {
      rows.dh = rows_.inner, rows.more_dh = {};
    } else if (rows_.factors) {
      combine_rows(rows_.inner, rows_.inner, rows_.factors, step.runs, units_, std::multiplies());
    }
    cell.backward(rows);
  }

  // The tape may be read past the end of a row: the extra columns of the product are dropped.
  static Range whole_vectors(Index columns) { return {0, round_up(columns, kLanes<T>)}; }

  // Returns the rows that it has packed. The others are zero.
  Range pack_operand(Operand operand, Panels<T> panels) const {
    if (operand == kPreviousStates) return pack_previous_states(panels);
    const Index width = operand == kInputs ? layer_.inputs : layer_.units;
    const Matrix<const T> rows =
        operand == kInputs
            ? at_.drop(layer_, tape_.levels[layer_.level].from(first_row()), {0, width})
            : saved_.rows.operands.from(first_row());
    pack(panels, rows, at_.block().rows, whole_vectors(width));
    return at_.all_rows();
  }

  // The forward pass came to a row from the step that this walk visits next, or started there.
  // Returns the rows that matter: all but those of a first step from zero states.
  Range pack_previous_states(Panels<T> operand) const {
    const Range columns = whole_vectors(layer_.outputs);
    const auto pack_runs = [&](const Step& step, Index first, Index runs, Matrix<const T> h) {
      if (h && rows_.factors) {
        combine_rows(rows_.dropped, h, rows_.factors.from(first), runs, columns, std::multiplies());
        h = rows_.dropped;
      }
      pack(operand.from(step.row + first), h, runs, columns);
    };
    for (const Step& step : at_.block()) {
      if (step.next_runs == 0 && !saved_.initial_h)
        return layer_.reverse ? Range{0, step.row} : Range{step.runs, at_.block().rows};
      const Index previous = layer_.reverse ? step.row + step.runs : step.row - step.next_runs;
      pack_runs(step, 0, step.continuing(), output().from(previous));
      if (step.continuing() == step.runs) continue;
      const Index first = step.continuing();
      if (!at_.group.listed) {
        pack_runs(step, first, step.runs - first,
                  saved_.initial_h.from(at_.group.run(first).sequence));
        continue;
      }
      pack_runs(step, first, step.runs - first, {});
      for (Index i = first; saved_.initial_h && i < step.runs; ++i) {
        const Run run = at_.group.run(i);
        if (run.takes_state(layer_.reverse))
          pack_runs(step, i, 1, saved_.initial_h.from(run.sequence));
      }
    }
    return at_.all_rows();
  }

  Index first_row() const { return at_.tape_row(at_.block()); }
  Matrix<const T> output() const { return tape_.output(layer_).from(first_row()); }

  const Cursor<T>& at_;
  const Layer& layer_;
  const BackwardWeights<T>& weights_;
  const Tape<T>& tape_;
  const typename Tape<T>::SavedLayer& saved_;
  const RunRows<T> rows_;
  const Range units_, outputs_;  // This thread's shares.
};

}  // namespace fastrnn::FASTRNN_ISA
