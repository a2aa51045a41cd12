// Long short-term memory. The gates i, f and o are sigmoids of their sums, and g is a tanh:
//
//   c = f * c + i * g
//   h = o * tanh(c)
//
// A projection is a product that follows, and so the engines' business.
#pragma once

#include "cells/cell.h"

namespace fastrnn {

template <class Math>
struct Lstm {
  using Value = typename Math::Value;
  template <class Other>
  using With = Lstm<Other>;
  enum { kI, kF, kG, kO, kOldC };  // The gates, and what else is kept.
  static constexpr CellShape kShape{4, 5, Memory::c, false, false, /*may_project=*/true};

  static FASTRNN_EQUATION Value forward(ForwardUnit<Value>& unit) {
    Value* const kept = unit.kept;
    kept[kI] = Math::sigmoid(unit.input[kI] + unit.recurrent[kI]);
    kept[kF] = Math::sigmoid(unit.input[kF] + unit.recurrent[kF]);
    kept[kG] = Math::tanh(unit.input[kG] + unit.recurrent[kG]);
    kept[kO] = Math::sigmoid(unit.input[kO] + unit.recurrent[kO]);
    kept[kOldC] = unit.memory;
    unit.memory = new_c(kept);
    return kept[kO] * Math::tanh(unit.memory);
  }

  static FASTRNN_EQUATION void backward(BackwardUnit<Value>& unit) {
    const Value i = unit.kept[kI], f = unit.kept[kF], g = unit.kept[kG], o = unit.kept[kO];
    const Value squashed = Math::tanh(new_c(unit.kept));  // Cheaper than a trip to memory.
    const Value dc = unit.dmemory + unit.dh * o * (1 - squashed * squashed);
    unit.dsums[kI] = dc * g * (i * (1 - i));
    unit.dsums[kF] = dc * unit.kept[kOldC] * (f * (1 - f));
    unit.dsums[kG] = dc * i * (1 - g * g);
    unit.dsums[kO] = unit.dh * squashed * (o * (1 - o));
    unit.dmemory = dc * f;
  }

 private:
  static FASTRNN_EQUATION Value new_c(const Value* kept) {
    return kept[kF] * kept[kOldC] + kept[kI] * kept[kG];
  }
};

}  // namespace fastrnn
