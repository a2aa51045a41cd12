// A lane of the backward pass. See lanes.cuh.
//
// Its operands are the gradients of a step's sums. Their product is the gradient of the state
// before the step, so it arrives a step late, and one extra step collects the last.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

template <class S>
struct BackwardArrays : Recurrence<S> {
  const S* h;  // For a cell that keeps nothing.
  const Sum<S>* kept;
  const S* dy;  // May be null, as may the gradients of the final states.
  const Sum<S>*final_dh, *final_dc;
  Sum<S>*initial_dh, *initial_dc;
  // These are zero where a step does not count, so that products over all rows are right.
  S *dsums, *dinput_sums;  // The same array, unless the cell scales its last sum.
  S* dprojected;
  double* bias_sums;  // [B, columns]; see `BiasGradient`.
};

template <class S, Form kForm>
class BackwardLane {
 public:
  using Stored = S;
  using Value = Sum<S>;
  using Arrays = BackwardArrays<S>;
  using Cell = CellOf<Value, kForm>;

  static constexpr bool kBackward = true;
  static constexpr int kOperands = Cell::kGatesFromH, kSums = 1, kExtraSteps = 1;
  static constexpr int kGradients = Cell::kGates + Cell::kScalesLastSum;

  struct Input {
    Value kept[Cell::kKept > 0 ? Cell::kKept : 1];
    S h, dy;
    Flags flags;
  };

  struct Results {
    Value dsums[kGradients];
  };

  struct Carried {
    double bias_sums[kGradients];
    Value dh, dmemory;
    Flags flags;  // Of the step whose product is on its way.
  } carried{};

  FASTRNN_DEVICE BackwardLane(const Arrays& layer, int sequence, int index, bool writes)
      : unit_(layer.schedule, sequence, index, layer.units, writes),
        output_(layer.schedule, sequence, index, Cell::outputs(layer), writes),
        // NaN then reaches every step, whatever the resets.
        factor_(output_.invalid ? NAN : output_.recurrent_factor(layer)) {
    carried.dh = output_.load_state(layer.final_dh, layer.outputs);
    if (Cell::kMemory == Memory::c) carried.dmemory = unit_.load_state(layer.final_dc, layer.units);
  }

  static FASTRNN_DEVICE Value weight(const Arrays& layer, int, int unit, int operand, int source) {
    return layer.weight(operand, source, unit);
  }

  FASTRNN_DEVICE void offer_first(Value (&operands)[kOperands]) const {
    FASTRNN_UNROLL
    for (Value& operand : operands) operand = 0;
  }

  FASTRNN_DEVICE Input fetch(const Arrays& layer, int t) const {
    Input input{};
    if constexpr (Cell::kKept > 0) {
      if (unit_.has_step(t)) {
        const Value* const kept =
            layer.kept + unit_.in_row(row(layer, t), Cell::kKept * layer.units);
        FASTRNN_UNROLL
        for (int i = 0; i < Cell::kKept; ++i) input.kept[i] = kept[i * layer.units];
      }
    }
    if (output_.has_step(t)) {
      const Index at = output_.in_row(row(layer, t), layer.level_width);
      if (Cell::kKept == 0) input.h = layer.h[at];
      if (layer.dy) input.dy = layer.dy[at];
    }
    if (unit_.has_step(t) || output_.has_step(t))
      input.flags = layer.schedule.flags_at(row(layer, t));
    return input;
  }

  FASTRNN_DEVICE Value open(const Arrays& layer, int t, const Input& input,
                            const Value (&sums)[kSums]) {
    receive(layer, input, sums[0]);
    if constexpr (Cell::kProjects) {
      const Value dh = input.flags & kCounts ? total_dh(input) : 0;
      if (output_.has_step(t)) store_projected(layer, t, dh);
      return dh;
    } else {
      return Cell::Cell::candidate_gradient(make_unit(input, 0));
    }
  }

  FASTRNN_DEVICE Results advance(const Arrays& layer, const Input& input,
                                 const Value (&sums)[kSums], Value (&operands)[kOperands],
                                 Value inner_sum = 0) {
    if (!Cell::kHasInnerProduct) receive(layer, input, sums[0]);
    BackwardUnit<Value> unit = make_unit(input, inner_sum);
    Cell::apply(layer.kind, [&](auto cell) { cell.backward(unit); });
    const bool counts = input.flags & kCounts;
    if (Cell::kMemory != Memory::none && counts)
      carried.dmemory = input.flags & layer.restart_flag ? 0 : unit.dmemory;
    Results results;
    FASTRNN_UNROLL
    for (int i = 0; i < kGradients; ++i) {
      results.dsums[i] = counts ? unit.dsums[i] : 0;
      carried.bias_sums[i] += results.dsums[i];
    }
    FASTRNN_UNROLL
    for (int i = 0; i < kOperands; ++i) operands[i] = results.dsums[i];
    return results;
  }

  FASTRNN_DEVICE void store(const Arrays& layer, int t, const Results& results) const {
    if (unit_.writes && unit_.has_step(t)) store_dsums(layer, t, results);
  }

  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (output_.writes) {
      const Value dh = Cell::kMemory == Memory::h ? carried.dh + carried.dmemory : carried.dh;
      layer.initial_dh[output_.in_state(layer.outputs)] = output_.invalid ? NAN : dh;
      if constexpr (Cell::kProjects) {
        for (int t = output_.extent; t < output_.steps_with_rows(layer.schedule); ++t)
          store_projected(layer, t, 0);
      }
    }
    if (!unit_.writes) return;
    if (Cell::kMemory == Memory::c)
      layer.initial_dc[unit_.in_state(layer.units)] = unit_.invalid ? NAN : carried.dmemory;
    double* const bias_sums = layer.bias_sums + unit_.in_state(kGradients * layer.units);
    FASTRNN_UNROLL
    for (int i = 0; i < kGradients; ++i) bias_sums[i * layer.units] = carried.bias_sums[i];
    for (int t = unit_.extent; t < unit_.steps_with_rows(layer.schedule); ++t)
      store_dsums(layer, t, {});
  }

 private:
  FASTRNN_DEVICE Row row(const Arrays& layer, int t) const {
    return unit_.row_of(layer.schedule, t);
  }

  FASTRNN_DEVICE void receive(const Arrays& layer, const Input& input, Value sum) {
    if (carried.flags & kCounts)
      carried.dh = (carried.flags & layer.restart_flag ? 0 : sum) * factor_;
    carried.flags = input.flags;
  }

  FASTRNN_DEVICE Value total_dh(const Input& input) const { return carried.dh + widen(input.dy); }

  FASTRNN_DEVICE BackwardUnit<Value> make_unit(const Input& input, Value inner_sum) const {
    BackwardUnit<Value> unit{};
    unit.h = widen(input.h);
    if constexpr (Cell::kKept > 0) {
      FASTRNN_UNROLL
      for (int i = 0; i < Cell::kKept; ++i) unit.kept[i] = input.kept[i];
    }
    unit.dh = Cell::kProjects ? inner_sum : total_dh(input);
    unit.dgated = inner_sum * factor_;
    unit.dmemory = carried.dmemory;
    return unit;
  }

  FASTRNN_DEVICE void store_dsums(const Arrays& layer, int t, const Results& results) const {
    const Value* const dsums = results.dsums;
    const Index at = unit_.in_row(row(layer, t), Cell::kGates * layer.units);
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      layer.dsums[at + gate * layer.units] = narrow<S>(dsums[gate]);
      if (Cell::kScalesLastSum) {
        layer.dinput_sums[at + gate * layer.units] =
            narrow<S>(dsums[gate == Cell::kGates - 1 ? kGradients - 1 : gate]);
      }
    }
  }

  FASTRNN_DEVICE void store_projected(const Arrays& layer, int t, Value dh) const {
    if (output_.writes)
      layer.dprojected[output_.in_row(row(layer, t), Cell::outputs(layer))] = narrow<S>(dh);
  }

  LanePlace unit_, output_;  // The same, unless the layer projects.
  Value factor_;
};

}  // namespace fastrnn::cuda
