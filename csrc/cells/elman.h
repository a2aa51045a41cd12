// The Elman cell: h = f(z), where z = W_ih x + b_ih + W_hh h_previous + b_hh.
//
// A cell is its pointwise equations and nothing else; the engines compute the products. `Math`
// names the value type, a SIMD vector or a scalar, and supplies tanh and sigmoid for it.
#pragma once

#ifdef __CUDACC__
#define FASTRNN_EQUATION __device__ __forceinline__
#else
#define FASTRNN_EQUATION inline
#endif

namespace fastrnn {

enum class Activation { tanh, relu, sigmoid, identity };

template <class Math, Activation kActivation>
struct Elman {
  using Value = typename Math::Value;

  static FASTRNN_EQUATION Value forward(Value z) {
    if (kActivation == Activation::tanh) return Math::tanh(z);
    if (kActivation == Activation::relu) return z < 0 ? Value{} : z;  // NaN stays NaN.
    if (kActivation == Activation::sigmoid) return Math::sigmoid(z);
    return z;
  }

  // The gradient of z. Each derivative follows from h, so h is all that training saves.
  static FASTRNN_EQUATION Value backward(Value h, Value dh) {
    if (kActivation == Activation::tanh) return dh * (1 - h * h);
    if (kActivation == Activation::relu) return h <= 0 ? Value{} : dh;
    if (kActivation == Activation::sigmoid) return dh * (h * (1 - h));
    return dh;
  }
};

// Calls `body` with the cell whose activation is known only at run time.
template <class Math, class Body>
FASTRNN_EQUATION auto with_cell(Activation activation, Body body) {
  if (activation == Activation::tanh) return body(Elman<Math, Activation::tanh>{});
  if (activation == Activation::relu) return body(Elman<Math, Activation::relu>{});
  if (activation == Activation::sigmoid) return body(Elman<Math, Activation::sigmoid>{});
  return body(Elman<Math, Activation::identity>{});
}

}  // namespace fastrnn
