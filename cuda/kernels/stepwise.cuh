// The pointwise parts of a step, for layers that no persistent kernel holds. A library product runs
// between one launch and the next.
#pragma once

#include "kernels/lane_set.cuh"

namespace fastrnn::cuda {

// One side of a product: for each sequence, one or more runs of `width` values.
template <class T>
struct LaneValues {
  T* data;
  int width;

  template <class Value, int kCount>
  FASTRNN_DEVICE void load(Value (&values)[kCount], Index sequence, int index) const {
    FASTRNN_UNROLL
    for (int i = 0; i < kCount; ++i)
      values[i] = index < width ? data[(sequence * kCount + i) * width + index] : 0;
  }

  template <class Value, int kCount>
  FASTRNN_DEVICE void store(const Value (&values)[kCount], Index sequence, int index) const {
    if (index >= width) return;
    FASTRNN_UNROLL
    for (int i = 0; i < kCount; ++i)
      data[(sequence * kCount + i) * width + index] = narrow<T>(values[i]);
  }
};

enum class Phase { start, inner, advance };  // The start only offers the first operands.

template <class Lane>
struct OneStep {
  typename Lane::Arrays layer;
  int width;  // Lanes for each sequence: its units or its outputs, whichever are more.
  typename Lane::Carried* carried;
  LaneValues<typename Lane::Stored> operands, inner_operands;
  LaneValues<typename Lane::Value> sums, inner_sums;
  int step;
  Phase phase;
};

template <class Lane>
FASTRNN_KERNEL(kPlainThreads)
run_one_step(FASTRNN_ARGUMENT OneStep<Lane> one) {
  const typename Lane::Arrays& layer = one.layer;
  const Index i = element_index();
  if (i >= Index{layer.schedule.sequences} * one.width) return;
  const int sequence = static_cast<int>(i / one.width), index = static_cast<int>(i % one.width);
  using Set = LaneSet<Lane, 1>;
  const Set set(layer, index, true);
  typename Set::Operands operands;
  typename Set::Carried carried;
  if (one.phase == Phase::start) {
    carried = set.start(sequence, operands);
  } else {
    const Walk walk = set.walk(sequence);
    typename Set::Fetched fetched{};
    set.fetch(walk, one.step, fetched);
    const typename Set::Inputs inputs = set.prepare(fetched);
    carried = {one.carried[i]};
    typename Set::Sums sums;
    one.sums.load(sums[0], sequence, index);
    typename Lane::Value inner[1] = {};
    if constexpr (Lane::Cell::kHasInnerProduct) {
      if (one.phase == Phase::inner) {
        inner[0] = set.inner_operand(carried, inputs, sums);
        return one.inner_operands.store(inner, sequence, index);
      }
      one.inner_sums.load(inner, sequence, index);
    }
    set.store(walk, one.step, set.advance(carried, inputs, sums, operands, inner[0]));
  }
  one.operands.store(operands[0], sequence, index);
  one.carried[i] = carried.lanes[0];
  if (one.step + 1 == layer.schedule.steps + Lane::kExtraSteps) set.finish(sequence, carried);
}

}  // namespace fastrnn::cuda
