// A stack of layers with its weights.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/array.h"
#include "core/network.h"
#include "runtime/memory.h"

namespace fastrnn {

// A layer's weights or their gradients, in the order of `Weight`.
using WeightArrays = std::array<Array, kMostWeights>;

inline MatrixFlags column_major_among(const WeightArrays& arrays) {
  return {arrays[kWIh].is_column_major(), arrays[kWHh].is_column_major(),
          arrays[arrays[kWHr] ? kWHr : kWHh].is_column_major()};
}

struct GivenLayer {
  Kind kind;
  bool reverse;
  Network::Place place;
  WeightArrays weights;
};

// Its weights are the caller's, unless it has `memory`. Then it never changes, and may be shared.
struct Model {
  // Refuses weights whose shapes do not fit each other.
  Model(Type type, std::vector<GivenLayer> layers);

  // Gives each array contiguous memory of its own, in the order that it had. Without `matrices`,
  // only the biases get any.
  void lay_out(Arena& arena, bool matrices = true);

  Type type;  // Of the results. Each array has it too, or on the CPU perhaps float32.
  std::vector<GivenLayer> layers;
  Network network;
  std::shared_ptr<void> memory;
  // The matrices in the form that a device's forward pass reads. They then have no data here.
  std::shared_ptr<const void> packed;
};

}  // namespace fastrnn
