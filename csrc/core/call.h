// The arrays of one pass, checked and typed, as the engines of both devices take them.
// S is the type of values: weights, x, y and their gradients.
#pragma once

#include <vector>

#include "core/model.h"

namespace fastrnn {

// A layer's arrays, or their gradients. An empty gradient is not wanted.
template <class S>
struct Weights {
  Weights() = default;
  explicit Weights(const WeightArrays& arrays)
      : w_ih(as_stored(arrays[kWIh])),
        w_hh(as_stored(arrays[kWHh])),
        w_hr(as_stored(arrays[kWHr])),
        b_ih(arrays[kBIh].pointer<S>()),
        b_hh(arrays[kBHh].pointer<S>()),
        column_major(column_major_among(arrays)) {}

  // The [outputs, units] matrix of a step's second product, if it has one.
  Matrix<S> inner(const Layer& layer) const {
    if (!layer.cell.gates_last_operand) return w_hr;
    return column_major.w_hh ? w_hh.from(0, layer.sums_from_h()) : w_hh.from(layer.sums_from_h());
  }

  Matrix<S> w_ih, w_hh, w_hr;
  Pointer<S> b_ih{}, b_hh{};
  MatrixFlags column_major;  // The view of such a matrix is of its transpose. A GPU has none.

 private:
  static Matrix<S> as_stored(const Array& array) {
    return {array.pointer<S>(), array.strides[array.is_column_major()]};
  }
};

// A layer's state, or its gradient.
template <class T>
struct State {
  Matrix<T> h, c;
};

// A result over time, and its memory if that is a Buffer.
template <class S>
struct Result {
  Sequences<S> values{};
  const Buffer* memory = nullptr;
};

template <class S>
struct ForwardCall {
  struct LayerArrays {
    Weights<const S> weights;
    State<const Sum<S>> initial;
    State<Sum<S>> final;
  };

  Sequences<const S> x;
  Result<S> y;
  Matrix<S> last;
  const void* packed;        // The model's.
  const std::int64_t* seed;  // Null if the problem has it.
  std::vector<LayerArrays> layers = {};
};

// The weights' gradients over many small calls. Each call leaves only its rows, and a device
// multiplies those a block at a time, where each would otherwise make a whole gradient.
struct Deferred {
  Deferred(const Model& model, std::vector<WeightArrays> results)
      : type(model.type), network(model.network), results(std::move(results)) {}
  virtual ~Deferred() = default;

  Type type;
  Network network;
  std::vector<WeightArrays> results;
};

template <class S>
struct BackwardCall {
  struct LayerArrays {
    Weights<const S> weights;
    Weights<S> gradients;
    State<const Sum<S>> final_gradient;
    State<Sum<S>> initial_gradient;
  };

  Sequences<const S> dy;
  Result<S> dx;
  Deferred* deferred;  // Takes the place of the weights' gradients.
  std::vector<LayerArrays> layers = {};
};

}  // namespace fastrnn
