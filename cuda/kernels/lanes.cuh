// A lane is one unit of one sequence: its state, its memory traffic and its cell's equations.
//
// Forward and backward have the same form, so each kernel family serves both. A lane offers
// `kOperands` values; the kernel multiplies those of a whole sequence by a matrix; `advance` takes
// the lane's `kSums` results and the step's input, and gives the next operands. Forward, a lane
// offers h and gets a sum for each gate. Backward, it offers a gradient for each gate and gets h's.
// `advance` also returns what `store` is to write, which can wait until the operands are sent.
//
// A form with an inner product begins each step with `open`, which gives that product's operand.
#pragma once

#include "cells/cells.h"
#include "kernel_table.h"
#include "kernels/masks.cuh"
#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

// The equations of a form.
template <class Value, Form kForm>
struct CellOf {
  using Math = ScalarMath<Value>;
  using Cell =
      std::conditional_t<kForm == Form::elman, Elman<Math, Kind::tanh>,
                         std::conditional_t<kForm == Form::lstm || kForm == Form::projected_lstm,
                                            Lstm<Math>, Gru<Math, kForm == Form::gru>>>;

  static constexpr int kGates = Cell::kShape.gates, kKept = Cell::kShape.kept;
  static constexpr Memory kMemory = Cell::kShape.memory;
  static constexpr bool kScalesLastSum = Cell::kShape.scales_last_sum;
  static constexpr bool kGatesLastOperand = Cell::kShape.gates_last_operand;
  static constexpr bool kProjects = kForm == Form::projected_lstm;
  static constexpr bool kHasInnerProduct = kProjects || kGatesLastOperand;
  static constexpr int kGatesFromH = kGates - kGatesLastOperand;

  // Lets the compiler see when the two are equal.
  template <class Layer>
  static FASTRNN_DEVICE int outputs(const Layer& layer) {
    return kProjects ? layer.outputs : layer.units;
  }

  template <class Body>
  static FASTRNN_DEVICE auto apply([[maybe_unused]] Kind kind, Body body) {
    if constexpr (kForm == Form::elman) {
      return with_activation<Math>(kind, body);
    } else {
      return body(Cell{});
    }
  }
};

// What both directions of differentiation know about a layer.
template <class S>
struct Recurrence {
  Schedule schedule;
  DeviceDropout dropout;
  int level;
  int units, outputs, level_width;
  Kind kind;
  bool reverse;
  Flags restart_flag;  // The one for its direction.
  const S *w_hh, *w_hr;

  // For a layer without a projection.
  FASTRNN_DEVICE Sum<S> weight(int gate, int row, int column) const {
    return row < units && column < units ? widen(w_hh[Index{gate * units + row} * units + column])
                                         : 0;
  }
};

// Where a lane is among `width` units or outputs. Those past the last, or past the last sequence,
// have no steps, and their operands are zero.
struct LanePlace {
  // Several threads may compute one lane; only one of them writes.
  FASTRNN_DEVICE LanePlace(const Schedule& schedule, int sequence, int index, int width,
                           bool may_write)
      : sequence(sequence), index(index), exists(sequence < schedule.sequences && index < width) {
    writes = may_write && exists;
    invalid = exists && schedule.is_invalid(sequence);
    extent = exists ? schedule.extent(sequence) : 0;
    first_row = sequence < schedule.sequences ? schedule.first_row(sequence) : 0;
  }

  FASTRNN_DEVICE bool has_step(int t) const {
    return static_cast<unsigned>(t) < static_cast<unsigned>(extent);
  }
  // Past the extent come rows of padding, unless the batch is packed.
  FASTRNN_DEVICE int steps_with_rows(const Schedule& schedule) const {
    return schedule.first_rows ? extent : schedule.steps;
  }
  FASTRNN_DEVICE Row row_of(const Schedule& schedule, int t) const {
    return first_row + t * schedule.rows_per_step;
  }
  FASTRNN_DEVICE Index in_state(Index width) const { return sequence * width + index; }
  FASTRNN_DEVICE Index in_row(Row row, unsigned width) const {
    return std::uint64_t{row} * width + static_cast<unsigned>(index);
  }

  // An array that is null holds zeros.
  template <class Value>
  FASTRNN_DEVICE Value load_state(const Value* state, Index width) const {
    return invalid ? NAN : exists && state ? state[in_state(width)] : 0;
  }

  // What recurrent dropout multiplies this output by.
  template <class S>
  FASTRNN_DEVICE Sum<S> recurrent_factor(const Recurrence<S>& layer) const {
    if (layer.dropout.settings.recurrent == 0) return 1;
    const Masks masks = Masks::of_state(layer.dropout.read(), layer.level, layer.reverse);
    return dropout_factor<Sum<S>>(masks, masks.key(sequence), index);
  }

  int sequence, index;
  bool exists, writes;
  bool invalid;  // Its length was out of range, which only NaN results can report.
  int extent;
  Row first_row;
};

// The time of the i-th step that a lane visits, when the longest sequence has `extent` steps.
template <class Lane>
FASTRNN_DEVICE int time_of(const typename Lane::Arrays& layer, int i, int extent) {
  return layer.reverse != Lane::kBackward ? extent - 1 - i : i;
}

}  // namespace fastrnn::cuda
