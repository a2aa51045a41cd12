// A lane is one unit: its memory traffic and its cell's equations. What belongs to a sequence is
// `Carried` from step to step by the caller, so one lane can serve several sequences in turn.
//
// Forward and backward have the same form, so each kernel family serves both. A lane offers
// `kOperands` values, and the kernel multiplies those of a whole sequence by a matrix. `advance`
// takes the lane's `kSums` of the product and the step's input, and returns the results to offer
// next and to store. Forward, a lane offers h and gets a sum for each gate. Backward, it offers a
// gradient for each gate and gets h's. Empty results fill the padding.
//
// A step's input comes in two stages. `fetch` only issues loads, so that nothing waits for them,
// and `prepare` makes the `Input` when the step is due. A thread's lanes are neighbours, and
// access memory together, through its `Columns`.
//
// A form with an inner product asks `inner_operand` first, and gives `advance` that sum too.
#pragma once

#include "kernel_table.h"
#include "kernels/columns.cuh"
#include "kernels/masks.cuh"

namespace fastrnn::cuda {

// The equations of a form.
template <class S, Form kForm>
struct CellOf {
  using Math = ScalarMath<S>;
  using Equations = EquationsOf<Math, kForm>;

  static constexpr int kGates = Equations::kShape.gates, kKept = Equations::kShape.kept;
  static constexpr Memory kMemory = Equations::kShape.memory;
  static constexpr bool kScalesLastSum = Equations::kShape.scales_last_sum;
  static constexpr bool kGatesLastOperand = Equations::kShape.gates_last_operand;
  static constexpr bool kProjects = kForm == Form::projected_lstm;
  static constexpr bool kHasInnerProduct = kProjects || kGatesLastOperand;
  static constexpr int kGatesFromH = Equations::kShape.gates_from_h();
  static constexpr int kSumGradients = Equations::kShape.sum_gradients();

  // Calls `body` with the equations of the layer's kind.
  template <class Body>
  static FASTRNN_DEVICE auto apply([[maybe_unused]] Kind kind, Body body) {
    if constexpr (kForm == Form::elman) {
      return with_activation<Math>(kind, body);
    } else {
      return body(Equations{});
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
  int w_hh_stride;  // For a persistent kernel, rows are aligned and padded to `kWeightRun` values.

  FASTRNN_DEVICE bool restarts(Flags flags) const { return flags & restart_flag; }
};

// A step's x for a fused pass, with zeros after its last feature.
template <class S>
using InputRow = Pack<Sum<S>, kMostFusedInputs>;

// Where a lane is, which is all that its two kinds have in common.
template <class S, Form kForm>
class LanePlace {
 public:
  using Stored = S;
  using Value = Sum<S>;
  using Cell = CellOf<S, kForm>;

  FASTRNN_DEVICE bool exists() const { return is_unit_ || is_output_; }

 protected:
  FASTRNN_DEVICE LanePlace(const Recurrence<S>& layer, int index)
      : index_(index), is_unit_(index < layer.units), is_output_(index < outputs(layer)) {}

  static FASTRNN_DEVICE int outputs(const Recurrence<S>& layer) {
    return Cell::kProjects ? layer.outputs : layer.units;
  }

  // The lane's element in an array with `width` for each sequence.
  template <class T>
  FASTRNN_DEVICE T* in_state(T* array, int sequence, int width) const {
    return array + Index{sequence} * width + index_;
  }

  // A state that is null holds zeros. Only NaN results can report a length that is out of range.
  FASTRNN_DEVICE Value load_state(const Recurrence<S>& layer, const Value* state, int sequence,
                                  int width) const {
    if (layer.schedule.is_invalid(sequence)) return NAN;
    return state && index_ < width ? *in_state(state, sequence, width) : 0;
  }

  // What recurrent dropout multiplies its output by.
  FASTRNN_DEVICE Value recurrent_factor(const Recurrence<S>& layer, int sequence) const {
    if (layer.dropout.settings.recurrent == 0) return 1;
    const Masks masks = Masks::of_state(layer.dropout.read(), layer.level, layer.reverse);
    return dropout_factor<Value>(masks, masks.key(sequence), index_);
  }

  int index_;
  bool is_unit_, is_output_;  // With a projection, it may be only one of the two.
};

}  // namespace fastrnn::cuda
