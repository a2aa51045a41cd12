// The pointwise half of a step, for layers whose weights fit no persistent kernel. A library
// product runs between one launch and the next.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Each is [B, H].
template <class Lane>
struct StepwiseArrays {
  typename Lane::Stored* operands;
  typename Lane::Value* sums;
  typename Lane::Carried* carried;
};

template <class Lane>
struct OneStep {
  static constexpr int kStart = -1;  // Only offers the first operand.

  typename Lane::Arrays layer;
  StepwiseArrays<Lane> arrays;
  int step;
};

template <class Lane>
FASTRNN_KERNEL(kPlainThreads)
run_one_step(FASTRNN_ARGUMENT OneStep<Lane> one) {
  const typename Lane::Arrays& layer = one.layer;
  const Index i = element_index();
  if (i >= Index{layer.schedule.sequences} * layer.units) return;
  Lane lane(layer, static_cast<int>(i / layer.units), static_cast<int>(i % layer.units), true);
  typename Lane::Value operand = lane.first_operand();
  if (one.step != OneStep<Lane>::kStart) {
    const int t = time_of<Lane>(layer, one.step, layer.schedule.steps);
    lane.carried = one.arrays.carried[i];
    operand = lane.advance(layer, t, lane.fetch(layer, t), one.arrays.sums[i]);
  }
  one.arrays.operands[i] = narrow<typename Lane::Stored>(operand);
  one.arrays.carried[i] = lane.carried;
  if (one.step + 1 == layer.schedule.steps + Lane::kExtraSteps) lane.finish(layer);
}

}  // namespace fastrnn::cuda
