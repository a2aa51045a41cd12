// A lane of the forward pass. See lanes.cuh.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Any of the biases, the initial states, `last` and the results over time may be null.
template <class S>
struct ForwardArrays : Recurrence<S> {
  const S *b_ih, *b_hh;
  const S* input_sums;  // Null if the kernel makes them from the next three.
  const S *x, *w_ih;
  int inputs;
  const Sum<S>*initial_h, *initial_c;
  Sum<S>*final_h, *final_c;
  S *y, *y_copy, *last;
  Sum<S>* kept;
  // The operands of each step's products, for the weights' gradients.
  S *previous_h, *inner_operands;
};

template <class S, Form kForm>
class ForwardLane : public LanePlace<S, kForm> {
  using Place = LanePlace<S, kForm>;
  using Place::has_output, Place::has_unit, Place::in_row, Place::in_state, Place::outputs;

 public:
  using Arrays = ForwardArrays<S>;
  using typename Place::Cell;
  using typename Place::Value;

  static constexpr bool kBackward = false;
  static constexpr int kOperands = 1, kSums = Cell::kGatesFromH, kExtraSteps = 0;

  struct Input {
    Value sums[Cell::kGates];
  };

  // Zeros unless the step counts, apart from `kept`, which is then not stored.
  struct Results {
    Value h, previous_h, inner_operand, kept[kMostKept];
    bool counts;
  };

  // All that changes from step to step.
  struct Carried {
    Value h, c;
  } carried;

  FASTRNN_DEVICE ForwardLane(const Arrays& layer, int sequence, int index)
      : Place(layer, sequence, index), factor_(this->recurrent_factor(layer)) {
    carried.h = this->load_state(layer.initial_h, outputs(layer));
    carried.c = Cell::kMemory == Memory::c ? this->load_state(layer.initial_c, layer.units) : 0;
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      const auto load = [&](const S* bias) {
        return bias && this->is_unit_ ? widen(bias[gate * layer.units + index]) : 0;
      };
      const bool apart = Cell::kScalesLastSum && gate == Cell::kGates - 1;
      biases_[gate] = this->invalid_ ? NAN : load(layer.b_ih);
      (apart ? last_recurrent_bias_ : biases_[gate]) += load(layer.b_hh);
    }
  }

  // What the operand of unit `source` is multiplied by on its way to a sum of `unit`.
  static FASTRNN_DEVICE Value weight(const Arrays& layer, int sum, int unit, int, int source) {
    return layer.weight(sum, unit, source);
  }

  FASTRNN_DEVICE Input fetch(const Arrays& layer, Row row) const {
    Input input{};
    if (!has_unit()) return input;
    const S* const sums = in_row(layer.input_sums, row, Cell::kGates * layer.units);
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate)
      input.sums[gate] = widen(sums[gate * layer.units]);
    return input;
  }

  FASTRNN_DEVICE Value inner_operand(const Arrays& layer, const Input& input, Flags flags,
                                     const Value (&sums)[kSums]) const {
    ForwardUnit<Value> unit = make_unit(input, flags & layer.restart_flag, sums, 0);
    if constexpr (Cell::kGatesLastOperand) {
      return Cell::Equations::gated_state(unit) * factor_;
    } else {
      return Cell::Equations::forward(unit);
    }
  }

  FASTRNN_DEVICE Results advance(const Arrays& layer, const Input& input, Flags flags,
                                 const Value (&sums)[kSums], Value inner_sum) {
    const bool counts = flags & kCounts, restarts = flags & layer.restart_flag;
    ForwardUnit<Value> unit = make_unit(input, restarts, sums, inner_sum);
    const Value h = Cell::apply(layer.kind, [&](auto cell) { return cell.forward(unit); });
    Results results{0, counts && !restarts ? carried.h * factor_ : 0, 0, {}, counts};
    FASTRNN_UNROLL
    for (int i = 0; i < kMostKept; ++i) results.kept[i] = unit.kept[i];
    if (!counts) return results;
    if (Cell::kHasInnerProduct) results.inner_operand = inner_operand(layer, input, flags, sums);
    carried = {results.h = Cell::kProjects ? inner_sum : h, unit.memory};
    return results;
  }

  FASTRNN_DEVICE void offer(const Results&, Value (&operands)[kOperands]) const {
    operands[0] = carried.h * factor_;
  }

  FASTRNN_DEVICE void store(const Arrays& layer, Row row, const Results& results) const {
    const auto write = [&](S* array, int width, Value value) {
      if (array) *in_row(array, row, width) = narrow<S>(value);
    };
    if (has_output()) {
      write(layer.y, layer.level_width, results.h);
      write(layer.y_copy, layer.level_width, results.h);
      write(layer.previous_h, outputs(layer), results.previous_h);
    }
    if (!has_unit()) return;
    if (Cell::kHasInnerProduct) write(layer.inner_operands, layer.units, results.inner_operand);
    if constexpr (Cell::kKept > 0) {
      if (!layer.kept || !results.counts) return;
      Value* const kept = in_row(layer.kept, row, Cell::kKept * layer.units);
      FASTRNN_UNROLL
      for (int i = 0; i < Cell::kKept; ++i) kept[i * layer.units] = results.kept[i];
    }
  }

  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (has_output()) in_state(layer.final_h, outputs(layer)) = carried.h;
    if (has_output() && layer.last) in_state(layer.last, layer.level_width) = narrow<S>(carried.h);
    if (has_unit() && Cell::kMemory == Memory::c) in_state(layer.final_c, layer.units) = carried.c;
  }

 private:
  FASTRNN_DEVICE ForwardUnit<Value> make_unit(const Input& input, bool restarts,
                                              const Value (&sums)[kSums], Value inner_sum) const {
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

  Value factor_;
  Value biases_[Cell::kGates], last_recurrent_bias_ = 0;
};

}  // namespace fastrnn::cuda
