// A thread's lanes, which are neighbours in one sequence, and their way through its rows.
#pragma once

#include <utility>

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

template <class Lane, int kCount>
class LaneSet {
  using Arrays = typename Lane::Arrays;
  using Value = typename Lane::Value;

 public:
  // Left as loaded, so that nothing waits for the loads until the step is due.
  struct Inputs {
    typename Lane::Input values[kCount];
    Flags flags;
  };

  struct Results {
    typename Lane::Results values[kCount];
  };

  // Several threads may compute one lane; only one of them `writes`.
  FASTRNN_DEVICE LaneSet(const Arrays& layer, int sequence, int first_index, bool writes)
      : LaneSet(std::make_integer_sequence<int, kCount>(), layer, sequence, first_index, writes) {}

  FASTRNN_DEVICE Inputs fetch(const Arrays& layer, int t) const {
    Inputs inputs{};
    if (!has_step(t)) return inputs;
    const Row row = row_of(layer, t);
    inputs.flags = layer.schedule.flags_at(row);
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (exists(j)) inputs.values[j] = lanes[j].fetch(layer, row);
    }
    return inputs;
  }

  FASTRNN_DEVICE Results advance(const Arrays& layer, const Inputs& inputs,
                                 const Value (&sums)[kCount][Lane::kSums],
                                 Value (&operands)[kCount][Lane::kOperands], Value inner_sum = 0) {
    Results results;
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      results.values[j] = lanes[j].advance(layer, inputs.values[j], exists(j) ? inputs.flags : 0,
                                           sums[j], inner_sum);
      lanes[j].offer(results.values[j], operands[j]);
    }
    return results;
  }

  FASTRNN_DEVICE void store(const Arrays& layer, int t, const Results& results) const {
    if (writes_ && has_step(t)) store_row(layer, t, results);
  }

  // Past the extent come rows of padding, unless the batch is packed.
  FASTRNN_DEVICE void finish(const Arrays& layer) const {
    if (!writes_ || !lanes[0].exists()) return;
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (exists(j)) lanes[j].finish(layer);
    }
    if (layer.schedule.first_rows) return;
    for (int t = extent_; t < layer.schedule.steps; ++t) store_row(layer, t, {});
  }

  Lane lanes[kCount];

 private:
  template <int... kIndices>
  FASTRNN_DEVICE LaneSet(std::integer_sequence<int, kIndices...>, const Arrays& layer, int sequence,
                         int first_index, bool writes)
      : lanes{Lane(layer, sequence, first_index + kIndices)...},
        extent_(lanes[0].exists() ? layer.schedule.extent(sequence) : 0),
        first_row_(lanes[0].exists() ? layer.schedule.first_row(sequence) : 0),
        writes_(writes) {}

  // Without the first lane there are no steps at all.
  FASTRNN_DEVICE bool exists(int j) const { return j == 0 || lanes[j].exists(); }

  FASTRNN_DEVICE bool has_step(int t) const {
    return static_cast<unsigned>(t) < static_cast<unsigned>(extent_);
  }
  FASTRNN_DEVICE Row row_of(const Arrays& layer, int t) const {
    return first_row_ + t * layer.schedule.rows_per_step;
  }

  FASTRNN_DEVICE void store_row(const Arrays& layer, int t, const Results& results) const {
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (exists(j)) lanes[j].store(layer, row_of(layer, t), results.values[j]);
    }
  }

  int extent_;
  Row first_row_;
  bool writes_;
};

// The time of the i-th step that a lane visits, when the longest sequence has `extent` steps.
template <class Lane>
FASTRNN_DEVICE int time_of(const typename Lane::Arrays& layer, int i, int extent) {
  return layer.reverse != Lane::kBackward ? extent - 1 - i : i;
}

}  // namespace fastrnn::cuda
