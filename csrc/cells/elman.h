// The Elman cell: h = f(z), where z = W_ih x + b_ih + W_hh h_previous + b_hh.
//
// A cell is its pointwise equations and nothing else; the engines compute the products. `Math`
// names the value type, a SIMD vector or a scalar, and supplies tanh and sigmoid for it.
#pragma once

namespace fastrnn {

enum class Activation { tanh, relu, sigmoid, identity };

template <class Math, Activation kActivation>
struct Elman {
  using Value = typename Math::Value;

  static Value forward(Value z) {
    if constexpr (kActivation == Activation::tanh) return Math::tanh(z);
    if constexpr (kActivation == Activation::relu) return z < 0 ? Value{} : z;  // NaN stays NaN.
    if constexpr (kActivation == Activation::sigmoid) return Math::sigmoid(z);
    return z;
  }

  // The gradient of z. Each derivative follows from h, so h is all that training saves.
  static Value backward(Value h, Value dh) {
    if constexpr (kActivation == Activation::tanh) return dh * (1 - h * h);
    if constexpr (kActivation == Activation::relu) return h <= 0 ? Value{} : dh;
    if constexpr (kActivation == Activation::sigmoid) return dh * (h * (1 - h));
    return dh;
  }
};

// Calls `body` with the cell whose activation is known only at run time.
template <class Math, class Body>
auto with_cell(Activation activation, Body body) {
  if (activation == Activation::tanh) return body(Elman<Math, Activation::tanh>{});
  if (activation == Activation::relu) return body(Elman<Math, Activation::relu>{});
  if (activation == Activation::sigmoid) return body(Elman<Math, Activation::sigmoid>{});
  return body(Elman<Math, Activation::identity>{});
}

}  // namespace fastrnn
