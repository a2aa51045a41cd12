// The shape of a stack of layers, and the order in which its layers run.
#pragma once

#include <algorithm>
#include <vector>

#include "cells/elman.h"
#include "views.h"

namespace fastrnn {

// One direction of one level of the stack. A bidirectional level is two layers side by side.
struct Layer {
  Index inputs, units;
  Activation activation;
  bool reverse;
  bool has_state;  // Whether the caller gave an initial state.
  Index level;
  Index column;  // Where its units start in the level's output.
};

// Layers that read each other's output in the same direction, and so advance together, one block
// of time after another. The two passes of a bidirectional level make one stage.
struct Pass {
  Range layers;
  Index stage;
};

class Network {
 public:
  Network(Index inputs, Index layers) {
    layers_.reserve(layers);
    widths_.reserve(layers + 1);
    widths_.push_back(inputs);
  }

  // A layer is a level of its own, or one of the two halves of a bidirectional level.
  enum class Place { alone, first_half, second_half };

  const Layer& add(Index units, Activation activation, bool reverse, bool has_state, Place place);

  const std::vector<Layer>& layers() const { return layers_; }
  Index levels() const { return widths_.size() - 1; }

  // The number of features that enter `level`; at `levels()`, that leave the stack.
  Index width(Index level) const { return widths_[level]; }
  Index widest_output() const { return widest_output_; }
  Index widest() const { return std::max(width(0), widest_output_); }
  Index most_units() const { return most_units_; }

  const std::vector<Pass>& passes() const { return passes_; }

 private:
  std::vector<Layer> layers_;
  std::vector<Index> widths_;
  std::vector<Pass> passes_;
  Index widest_output_ = 0, most_units_ = 0;
};

}  // namespace fastrnn
