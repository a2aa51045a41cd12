// Dropout's masks, from a seed that may be on the device.
#pragma once

#include "core/dropout.h"
#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

struct DeviceDropout {
  Dropout settings;
  const std::int64_t* seed;  // If set, it replaces theirs. It can change between a graph's replays.

  FASTRNN_DEVICE Dropout read() const {
    Dropout dropout = settings;
    if (seed) dropout.seed = *seed;
    return dropout;
  }
};

// What a feature is multiplied by.
template <class Value>
FASTRNN_DEVICE Value dropout_factor(const Masks& masks, std::uint64_t key, Index feature) {
  return masks.keeps(key, static_cast<std::uint32_t>(feature)) ? masks.scale() : 0;
}

}  // namespace fastrnn::cuda
