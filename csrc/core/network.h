// The shape of a stack of layers, and the order in which its layers run.
#pragma once

#include <algorithm>
#include <vector>

#include "cells/cells.h"
#include "core/array.h"

namespace fastrnn {

// A layer's arrays. Only a cell that may project has the last, and it and the biases are optional.
enum Weight { kWIh, kWHh, kBIh, kBHh, kWHr, kMostWeights };
constexpr const char* kWeightNames[kMostWeights] = {"w_ih", "w_hh", "b_ih", "b_hh", "w_hr"};

constexpr int weights_of(const CellShape& cell) { return cell.may_project ? kMostWeights : kWHr; }

// A flag for the matrix of each of a layer's products.
struct MatrixFlags {
  bool w_ih = false, w_hh = false, inner = false;
};

// One direction of one level of the stack. A bidirectional level is two layers side by side.
struct Layer {
  Kind kind;
  CellShape cell;
  Index inputs, units;
  Index outputs;  // The features of h: its units, unless it projects them.
  bool projects, reverse;
  MatrixFlags column_major{};  // For the planner. Engines go by the arrays that they are handed.

  // Set by the network.
  bool has_state = false;  // Whether the call gives an initial h.
  Index level = 0;
  Index column = 0;  // Where its outputs start in the level's.
  Index state = 0;   // The index of its h in a flattened state. An LSTM's c comes next.

  Index sums() const { return cell.gates * units; }  // The rows of w_ih and w_hh.
  bool has_c() const { return cell.states() > 1; }
  Index state_width(int part) const { return part == 0 ? outputs : units; }
  bool has_state_like(const Layer& other) const {
    return kind == other.kind && units == other.units && outputs == other.outputs;
  }

  Sizes shape_of(Weight weight) const {
    if (weight == kWHr) return {outputs, units};
    if (weight == kBIh || weight == kBHh) return {sums()};
    return {sums(), weight == kWIh ? inputs : outputs};
  }

  // A step may have a second product: the projection, or the last gate's rows of w_hh.
  bool has_inner_product() const { return projects || cell.gates_last_operand; }
  int gates_from_h() const { return cell.gates_from_h(); }
  Index sums_from_h() const { return gates_from_h() * units; }

  int sum_gradients() const { return cell.sum_gradients(); }
};

// Layers that read each other's output in the same direction, and so advance together, one block
// of time after another. The two passes of a bidirectional level make one stage.
struct Pass {
  Range layers;
  Index stage;
};

class Network {
 public:
  explicit Network(Index layers) {
    layers_.reserve(layers);
    widths_.reserve(layers + 1);
  }

  // A layer is a level of its own, or one of the two halves of a bidirectional level.
  enum class Place { alone, first_half, second_half };

  void add(Layer layer, Place place);
  void give_state(Index layer) { layers_[layer].has_state = true; }

  // Whether the weights of one would fit the other.
  bool has_shape_of(const Network& other) const;

  const std::vector<Layer>& layers() const { return layers_; }
  Index levels() const { return widths_.size() - 1; }

  // The number of features that enter `level`; at `levels()`, that leave the stack.
  Index width(Index level) const { return widths_[level]; }
  Index outputs() const { return widths_.back(); }
  Index widest_output() const { return widest_output_; }
  Index widest() const { return std::max(width(0), widest_output_); }
  Index states() const { return states_; }               // The arrays of a flattened state.
  double weight_count() const { return weight_count_; }  // In every w_ih and w_hh.

  const std::vector<Pass>& passes() const { return passes_; }

 private:
  std::vector<Layer> layers_;
  std::vector<Index> widths_;
  std::vector<Pass> passes_;
  Index widest_output_ = 0, states_ = 0;
  double weight_count_ = 0;
};

}  // namespace fastrnn
