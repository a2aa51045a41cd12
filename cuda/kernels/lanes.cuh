// A lane is one unit of one sequence: its state, its memory traffic and its cell's equations.
//
// Forward and backward have the same form, so each kernel family serves both. A lane offers an
// operand; the kernel multiplies the operands of a sequence by a matrix; `advance` takes the lane's
// sum and the step's input, and returns the next operand.
#pragma once

#include "cells/cells.h"
#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

// Of an array over time. A 32-bit step makes an address one multiply-add.
struct Strides {
  int step;
  Index sequence;
};

// What both directions of differentiation know about a layer.
template <class S>
struct Recurrence {
  Schedule schedule;
  int units;
  int level_width;
  Strides own, level;  // For arrays as wide as the layer, and as its level.
  Kind kind;
  bool reverse;
  const S* w_hh;

  FASTRNN_DEVICE std::uint8_t restart_flag() const {
    return reverse ? kRestartsReversed : kRestartsForward;
  }
  FASTRNN_DEVICE Sum<S> weight(int row, int column) const {
    return row < units && column < units ? widen(w_hh[Index{row} * units + column]) : 0;
  }
};

// Lanes past the last unit or sequence have no steps, and their operand is zero.
class LanePlace {
 public:
  // Several threads may compute one lane; only one of them `writes`.
  template <class S>
  FASTRNN_DEVICE LanePlace(const Recurrence<S>& layer, int sequence, int unit, bool writes)
      : sequence_(sequence),
        unit_(unit),
        exists_(sequence < layer.schedule.sequences && unit < layer.units) {
    writes_ = writes && exists_;
    extent_ = exists_ ? layer.schedule.extent(sequence) : 0;
    invalid_ = exists_ && layer.schedule.is_invalid(sequence);
  }

 protected:
  FASTRNN_DEVICE bool has_step(int t) const {
    return static_cast<unsigned>(t) < static_cast<unsigned>(extent_);
  }
  FASTRNN_DEVICE Index in_state(Index width) const { return sequence_ * width + unit_; }
  FASTRNN_DEVICE Index in_step(Strides strides, int t) const {
    return (sequence_ * strides.sequence + unit_) + Index{t} * strides.step;
  }

  int sequence_, unit_, extent_;
  bool exists_, writes_;
  bool invalid_;  // Its length was out of range, which only NaN results can report.
};

template <class S>
class ForwardLane : LanePlace {
 public:
  using Stored = S;
  using Value = Sum<S>;

  struct Arrays : Recurrence<S> {
    const S *b_ih, *b_hh;
    const Value* input_sums;
    const Value* initial_state;
    Value* final_state;
    S *y, *y_copy, *last;  // Each may be null, as may the biases and the initial state.
    S* previous_h;         // Each step's state as it entered, for the gradient of w_hh.
  };

  // Left as loaded, so that nothing waits for the loads until the step is due.
  struct Input {
    Value sum;
    std::uint8_t flags;
  };

  // All that changes from step to step.
  struct Carried {
    Value h;
  } carried;

  static constexpr bool kTransposed = false;
  static constexpr int kExtraSteps = 0;
  static FASTRNN_DEVICE bool descends(const Arrays& layer) { return layer.reverse; }

  FASTRNN_DEVICE ForwardLane(const Arrays& layer, int sequence, int unit, bool writes)
      : LanePlace(layer, sequence, unit, writes) {
    carried.h = exists_ && layer.initial_state ? layer.initial_state[in_state(layer.units)] : 0;
    bias_ = (exists_ && layer.b_ih ? widen(layer.b_ih[unit]) : 0) +
            (exists_ && layer.b_hh ? widen(layer.b_hh[unit]) : 0);
    if (invalid_) bias_ = carried.h = NAN;
  }

  FASTRNN_DEVICE Value first_operand() const { return carried.h; }

  FASTRNN_DEVICE Input fetch(const Arrays& layer, int t) const {
    if (!has_step(t)) return {};
    return {layer.input_sums[in_step(layer.own, t)], layer.schedule.flags_at(t, sequence_)};
  }

  FASTRNN_DEVICE Value advance(const Arrays& layer, int t, Input input, Value recurrent_sum) {
    const bool counts = input.flags & kCounts, restarts = input.flags & layer.restart_flag();
    ForwardUnit<Value> unit{{input.sum + bias_}, {restarts ? 0 : recurrent_sum}, 0, {}};
    const Value h = with_activation<ScalarMath<Value>>(
        layer.kind, [&](auto cell) { return cell.forward(unit); });
    if (has_step(t)) store_step(layer, t, counts ? h : 0, counts && !restarts ? carried.h : 0);
    if (counts) carried.h = h;
    return carried.h;
  }

  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (!writes_) return;
    layer.final_state[in_state(layer.units)] = carried.h;
    if (layer.last) layer.last[in_state(layer.level_width)] = narrow<S>(carried.h);
    for (int t = extent_; t < layer.schedule.steps; ++t) store_step(layer, t, 0, 0);
  }

 private:
  FASTRNN_DEVICE void store_step(const Arrays& layer, int t, Value h, Value previous_h) const {
    if (!writes_) return;
    const Index at = in_step(layer.level, t);
    if (layer.y) layer.y[at] = narrow<S>(h);
    if (layer.y_copy) layer.y_copy[at] = narrow<S>(h);
    if (layer.previous_h) layer.previous_h[in_step(layer.own, t)] = narrow<S>(previous_h);
  }

  Value bias_;
};

// Its operand is dz, the gradient of a step's sum. The product of that is the gradient of the state
// before the step, so it arrives a step late, and one extra step collects the last.
template <class S>
class BackwardLane : LanePlace {
 public:
  using Stored = S;
  using Value = Sum<S>;

  struct Arrays : Recurrence<S> {
    const S *h, *dy;  // dy may be null, as may the gradient of the final state.
    const Value* final_gradient;
    Value* initial_gradient;
    S* dz;  // Zero where a step does not count, so that products over all rows are right.
    double* bias_sums;  // [B, H]
  };

  struct Input {
    S h, dy;
    std::uint8_t flags;
  };

  struct Carried {
    double bias_sum;
    Value dh;
    std::uint8_t flags;  // Of the step whose product is on its way.
  } carried;

  static constexpr bool kTransposed = true;
  static constexpr int kExtraSteps = 1;
  static FASTRNN_DEVICE bool descends(const Arrays& layer) { return !layer.reverse; }

  FASTRNN_DEVICE BackwardLane(const Arrays& layer, int sequence, int unit, bool writes)
      : LanePlace(layer, sequence, unit, writes) {
    carried = {0, exists_ && layer.final_gradient ? layer.final_gradient[in_state(layer.units)] : 0,
               0};
  }

  FASTRNN_DEVICE Value first_operand() const { return 0; }

  FASTRNN_DEVICE Input fetch(const Arrays& layer, int t) const {
    if (!has_step(t)) return {};
    const Index at = in_step(layer.level, t);
    return {layer.h[at], layer.dy ? layer.dy[at] : S{}, layer.schedule.flags_at(t, sequence_)};
  }

  FASTRNN_DEVICE Value advance(const Arrays& layer, int t, Input input, Value recurrent_sum) {
    if (carried.flags & kCounts)
      carried.dh = carried.flags & layer.restart_flag() ? 0 : recurrent_sum;
    carried.flags = input.flags;
    const Value h = widen(input.h), dh = invalid_ ? NAN : carried.dh + widen(input.dy);
    BackwardUnit<Value> unit{h, {}, dh, 0, 0, {}};
    with_activation<ScalarMath<Value>>(layer.kind, [&](auto cell) { cell.backward(unit); });
    const Value dz = input.flags & kCounts ? unit.dsums[0] : 0;
    if (writes_ && has_step(t)) layer.dz[in_step(layer.own, t)] = narrow<S>(dz);
    carried.bias_sum += dz;
    return dz;
  }

  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (!writes_) return;
    layer.initial_gradient[in_state(layer.units)] = invalid_ ? NAN : carried.dh;
    layer.bias_sums[in_state(layer.units)] = carried.bias_sum;
    for (int t = extent_; t < layer.schedule.steps; ++t) layer.dz[in_step(layer.own, t)] = S{};
  }
};

// The matrix that a lane's operands are multiplied by.
template <class Lane>
FASTRNN_DEVICE typename Lane::Value matrix_element(const typename Lane::Arrays& layer, int unit,
                                                   int k) {
  return Lane::kTransposed ? layer.weight(k, unit) : layer.weight(unit, k);
}

// The time of the i-th step that a lane visits, when the longest sequence has `extent` steps.
template <class Lane>
FASTRNN_DEVICE int time_of(const typename Lane::Arrays& layer, int i, int extent) {
  return Lane::descends(layer) ? extent - 1 - i : i;
}

}  // namespace fastrnn::cuda
