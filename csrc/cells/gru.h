// The gated recurrent unit. With x_* for the input's sums and h_* for the recurrent ones:
//
//   r = sigmoid(x_r + h_r)    n = tanh(x_n + r * h_n)              (reset after)
//   z = sigmoid(x_z + h_z)    n = tanh(x_n + W_n (r * h) + b_n)    (reset before)
//   h = (1 - z) * n + z * h
#pragma once

#include "cells/cell.h"

namespace fastrnn {

template <class Math, bool kResetAfter>
struct Gru {
  using Value = typename Math::Value;
  template <class Other>
  using With = Gru<Other, kResetAfter>;
  enum { kR, kZ, kN, kOldH, kRecurrentN };  // The gates, and what else is kept.
  static constexpr CellShape kShape{3, kResetAfter ? 5 : 4, Memory::h, kResetAfter, !kResetAfter};

  // Reset before: the operand of the candidate's product. Needs only the first gate's sums.
  static FASTRNN_EQUATION Value gated_state(const ForwardUnit<Value>& unit) {
    return gate(unit, kR) * unit.memory;
  }

  static FASTRNN_EQUATION Value forward(ForwardUnit<Value>& unit) {
    const Value r = gate(unit, kR), z = gate(unit, kZ), h_n = unit.recurrent[kN];
    const Value n = Math::tanh(unit.input[kN] + (kResetAfter ? r * h_n : h_n));
    unit.kept[kR] = r, unit.kept[kZ] = z, unit.kept[kN] = n;
    unit.kept[kOldH] = unit.memory, unit.kept[kRecurrentN] = h_n;
    return unit.memory = n + z * (unit.memory - n);
  }

  // The gradient of x_n. Reset before: its product with W_n gives `dgated`.
  static FASTRNN_EQUATION Value candidate_gradient(const BackwardUnit<Value>& unit) {
    const Value z = unit.kept[kZ], n = unit.kept[kN];
    return (unit.dh + unit.dmemory) * (1 - z) * (1 - n * n);
  }

  static FASTRNN_EQUATION void backward(BackwardUnit<Value>& unit) {
    const Value r = unit.kept[kR], z = unit.kept[kZ], n = unit.kept[kN], old_h = unit.kept[kOldH];
    const Value dh = unit.dh + unit.dmemory, dn = candidate_gradient(unit);
    const Value dr = kResetAfter ? dn * unit.kept[kRecurrentN] : unit.dgated * old_h;
    unit.dsums[kR] = dr * (r * (1 - r));
    unit.dsums[kZ] = dh * (old_h - n) * (z * (1 - z));
    unit.dsums[kN] = kResetAfter ? dn * r : dn;
    unit.dsums[kN + 1] = dn;
    unit.dmemory = kResetAfter ? dh * z : dh * z + unit.dgated * r;
  }

 private:
  static FASTRNN_EQUATION Value gate(const ForwardUnit<Value>& unit, int index) {
    return Math::sigmoid(unit.input[index] + unit.recurrent[index]);
  }
};

}  // namespace fastrnn
