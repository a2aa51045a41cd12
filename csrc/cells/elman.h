// The Elman cell: h = f(W_ih x + b_ih + W_hh h + b_hh).
#pragma once

#include "cells/cell.h"

namespace fastrnn {

template <class Math, Kind kActivation>
struct Elman {
  using Value = typename Math::Value;
  template <class Other>
  using With = Elman<Other, kActivation>;
  static constexpr CellShape kShape{1, 0, Memory::none};

  static FASTRNN_EQUATION Value forward(ForwardUnit<Value>& unit) {
    const Value z = unit.input[0] + unit.recurrent[0];
    if (kActivation == Kind::tanh) return Math::tanh(z);
    if (kActivation == Kind::relu) return Math::relu(z);
    if (kActivation == Kind::sigmoid) return Math::sigmoid(z);
    return z;
  }

  // Each derivative follows from h, so training keeps nothing else.
  static FASTRNN_EQUATION void backward(BackwardUnit<Value>& unit) {
    const Value h = unit.h, dh = unit.dh;
    if (kActivation == Kind::tanh) unit.dsums[0] = dh * (1 - h * h);
    if (kActivation == Kind::relu) unit.dsums[0] = Math::relu_gradient(h, dh);
    if (kActivation == Kind::sigmoid) unit.dsums[0] = dh * (h * (1 - h));
    if (kActivation == Kind::identity) unit.dsums[0] = dh;
  }
};

}  // namespace fastrnn
