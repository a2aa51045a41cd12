// x for a fused pass. A warp fetches several steps in one load, and shares them in shared memory.
#pragma once

#include "kernels/lane_set.cuh"

namespace fastrnn::cuda {

template <class S, int kSteps>
class InputBatch {
  static_assert(kSteps * kMostFusedInputs <= kWarp);

 public:
  // `shared` has a row for every kMostFusedInputs threads of the block.
  FASTRNN_DEVICE InputBatch(const ForwardArrays<S>& layer, InputRow<S>* shared)
      : x_(layer.x, feature(), step() < kSteps ? layer.inputs : 0, layer.inputs),
        rows_(shared + thread_index() / kWarp * (kWarp / kMostFusedInputs)) {}

  FASTRNN_DEVICE void fetch(const Walk& walk, int first) {
    x_.load({walk.has(first + step()), walk.row(first + step())}, 0, value_);
  }

  // Makes the fetched steps the current ones.
  FASTRNN_DEVICE void share() {
    sync_warp();
    rows_[step()].values[feature()] = value_[0];
    sync_warp();
  }

  FASTRNN_DEVICE InputRow<S> operator[](int i) const { return rows_[i]; }

 private:
  static FASTRNN_DEVICE int step() { return thread_index() % unsigned{kWarp} / kMostFusedInputs; }
  static FASTRNN_DEVICE int feature() { return thread_index() % unsigned{kMostFusedInputs}; }

  Column<const S, 1> x_;
  InputRow<S>* rows_;
  Loaded<S, 1> value_{};
};

}  // namespace fastrnn::cuda
