// A lane of the forward pass. See lanes.cuh.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Any of the biases, the initial states, `last` and the results over time may be null.
template <class S>
struct ForwardArrays : Recurrence<S> {
  const S *b_ih, *b_hh;
  const Sum<S>* input_sums;
  const Sum<S>*initial_h, *initial_c;
  Sum<S>*final_h, *final_c;
  S *y, *y_copy, *last;
  Sum<S>* kept;
  // The operands of each step's products, for the weights' gradients.
  S *previous_h, *inner_operands;
};

template <class S, Form kForm>
class ForwardLane {
 public:
  using Stored = S;
  using Value = Sum<S>;
  using Arrays = ForwardArrays<S>;
  using Cell = CellOf<Value, kForm>;

  static constexpr bool kBackward = false;
  static constexpr int kOperands = 1, kSums = Cell::kGatesFromH, kExtraSteps = 0;

  // Left as loaded, so that nothing waits for the loads until the step is due.
  struct Input {
    Value sums[Cell::kGates];
    Flags flags;
  };

  struct Results {
    ForwardUnit<Value> unit;
    Value h, previous_h;
  };

  // All that changes from step to step.
  struct Carried {
    Value h, c;
  } carried;

  FASTRNN_DEVICE ForwardLane(const Arrays& layer, int sequence, int index, bool writes)
      : unit_(layer.schedule, sequence, index, layer.units, writes),
        output_(layer.schedule, sequence, index, Cell::outputs(layer), writes),
        factor_(output_.recurrent_factor(layer)) {
    carried.h = output_.load_state(layer.initial_h, layer.outputs);
    carried.c = Cell::kMemory == Memory::c ? unit_.load_state(layer.initial_c, layer.units) : 0;
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      const Value recurrent = load_bias(layer.b_hh, gate, layer);
      const bool apart = Cell::kScalesLastSum && gate == Cell::kGates - 1;
      biases_[gate] = unit_.invalid ? NAN : load_bias(layer.b_ih, gate, layer);
      (apart ? last_recurrent_bias_ : biases_[gate]) += recurrent;
    }
  }

  static FASTRNN_DEVICE Value weight(const Arrays& layer, int sum, int unit, int, int source) {
    return layer.weight(sum, unit, source);
  }

  FASTRNN_DEVICE void offer_first(Value (&operands)[kOperands]) const { operands[0] = operand(); }

  FASTRNN_DEVICE Input fetch(const Arrays& layer, int t) const {
    Input input{};
    if (unit_.has_step(t)) {
      const Value* const sums =
          layer.input_sums + unit_.in_row(row(layer, t), Cell::kGates * layer.units);
      FASTRNN_UNROLL
      for (int gate = 0; gate < Cell::kGates; ++gate) input.sums[gate] = sums[gate * layer.units];
    }
    if (unit_.has_step(t) || output_.has_step(t))
      input.flags = layer.schedule.flags_at(row(layer, t));
    return input;
  }

  FASTRNN_DEVICE Value open(const Arrays& layer, int t, const Input& input,
                            const Value (&sums)[kSums]) {
    ForwardUnit<Value> unit = make_unit(layer, input, sums, 0);
    Value inner;
    if constexpr (Cell::kProjects) {
      inner = run_cell(layer, input, unit);
      store_kept(layer, t, unit);
    } else {
      inner = Cell::Cell::gated_state(unit) * factor_;
    }
    if (unit_.has_step(t)) store_inner(layer, t, input.flags & kCounts ? inner : 0);
    return inner;
  }

  FASTRNN_DEVICE Results advance(const Arrays& layer, const Input& input,
                                 const Value (&sums)[kSums], Value (&operands)[kOperands],
                                 Value inner_sum = 0) {
    const bool counts = input.flags & kCounts, restarts = input.flags & layer.restart_flag;
    Results results{make_unit(layer, input, sums, inner_sum), 0,
                    counts && !restarts ? operand() : 0};
    const Value h = Cell::kProjects ? inner_sum : run_cell(layer, input, results.unit);
    if (counts) carried.h = results.h = h;
    operands[0] = operand();
    return results;
  }

  FASTRNN_DEVICE void store(const Arrays& layer, int t, const Results& results) const {
    if (!Cell::kProjects) store_kept(layer, t, results.unit);
    if (output_.has_step(t)) store_output(layer, t, results.h, results.previous_h);
  }

  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (output_.writes) {
      layer.final_h[output_.in_state(layer.outputs)] = carried.h;
      if (layer.last) layer.last[output_.in_state(layer.level_width)] = narrow<S>(carried.h);
      for (int t = output_.extent; t < output_.steps_with_rows(layer.schedule); ++t)
        store_output(layer, t, 0, 0);
    }
    if (!unit_.writes) return;
    if (Cell::kMemory == Memory::c) layer.final_c[unit_.in_state(layer.units)] = carried.c;
    if constexpr (Cell::kHasInnerProduct) {
      for (int t = unit_.extent; t < unit_.steps_with_rows(layer.schedule); ++t)
        store_inner(layer, t, 0);
    }
  }

 private:
  FASTRNN_DEVICE Row row(const Arrays& layer, int t) const {
    return unit_.row_of(layer.schedule, t);
  }

  FASTRNN_DEVICE Value operand() const { return carried.h * factor_; }

  FASTRNN_DEVICE Value load_bias(const S* bias, int gate, const Arrays& layer) const {
    return unit_.exists && bias ? widen(bias[gate * layer.units + unit_.index]) : 0;
  }

  FASTRNN_DEVICE ForwardUnit<Value> make_unit(const Arrays& layer, const Input& input,
                                              const Value (&sums)[kSums], Value inner_sum) const {
    const bool restarts = input.flags & layer.restart_flag;
    ForwardUnit<Value> unit{};
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate)
      unit.input[gate] = input.sums[gate] + biases_[gate];
    FASTRNN_UNROLL
    for (int gate = 0; gate < kSums; ++gate) unit.recurrent[gate] = restarts ? 0 : sums[gate];
    if (Cell::kGatesLastOperand) unit.recurrent[Cell::kGates - 1] = inner_sum;
    if (Cell::kScalesLastSum) unit.recurrent[Cell::kGates - 1] += last_recurrent_bias_;
    unit.memory = restarts ? 0 : Cell::kMemory == Memory::c ? carried.c : carried.h;
    return unit;
  }

  FASTRNN_DEVICE Value run_cell(const Arrays& layer, const Input& input, ForwardUnit<Value>& unit) {
    const Value h = Cell::apply(layer.kind, [&](auto cell) { return cell.forward(unit); });
    if (Cell::kMemory == Memory::c && input.flags & kCounts) carried.c = unit.memory;
    return h;
  }

  FASTRNN_DEVICE void store_kept(const Arrays& layer, int t, const ForwardUnit<Value>& unit) const {
    if constexpr (Cell::kKept > 0) {
      if (!layer.kept || !unit_.writes || !unit_.has_step(t)) return;
      Value* const kept = layer.kept + unit_.in_row(row(layer, t), Cell::kKept * layer.units);
      FASTRNN_UNROLL
      for (int i = 0; i < Cell::kKept; ++i) kept[i * layer.units] = unit.kept[i];
    }
  }

  FASTRNN_DEVICE void store_output(const Arrays& layer, int t, Value h, Value previous_h) const {
    if (!output_.writes) return;
    const Index at = output_.in_row(row(layer, t), layer.level_width);
    if (layer.y) layer.y[at] = narrow<S>(h);
    if (layer.y_copy) layer.y_copy[at] = narrow<S>(h);
    if (layer.previous_h)
      layer.previous_h[output_.in_row(row(layer, t), Cell::outputs(layer))] = narrow<S>(previous_h);
  }

  FASTRNN_DEVICE void store_inner(const Arrays& layer, int t, Value inner) const {
    if (layer.inner_operands && unit_.writes)
      layer.inner_operands[unit_.in_row(row(layer, t), layer.units)] = narrow<S>(inner);
  }

  LanePlace unit_, output_;  // The same, unless the layer projects.
  Value factor_;
  Value biases_[Cell::kGates], last_recurrent_bias_ = 0;
};

}  // namespace fastrnn::cuda
