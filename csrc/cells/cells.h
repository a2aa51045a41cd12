// The list of cells.
#pragma once

#include "cells/elman.h"
#include "cells/gru.h"
#include "cells/lstm.h"

namespace fastrnn {

// In the order of `Kind`.
constexpr const char* kKindNames[] = {
    "tanh", "relu", "sigmoid", "identity", "gru", "gru_reset_before", "lstm"};

// Calls `body` with the Elman cell whose activation is known only at run time.
template <class Math, class Body>
FASTRNN_EQUATION auto with_activation(Kind kind, Body body) {
  if (kind == Kind::tanh) return body(Elman<Math, Kind::tanh>{});
  if (kind == Kind::relu) return body(Elman<Math, Kind::relu>{});
  if (kind == Kind::sigmoid) return body(Elman<Math, Kind::sigmoid>{});
  return body(Elman<Math, Kind::identity>{});
}

// The same for a cell of any kind.
template <class Math, class Body>
FASTRNN_EQUATION auto with_cell(Kind kind, Body body) {
  switch (kind) {
    case Kind::tanh:
    case Kind::relu:
    case Kind::sigmoid:
    case Kind::identity:
      return with_activation<Math>(kind, body);
    case Kind::gru:
      return body(Gru<Math, true>{});
    case Kind::gru_reset_before:
      return body(Gru<Math, false>{});
    case Kind::lstm:
      return body(Lstm<Math>{});
  }
  __builtin_unreachable();
}

CellShape shape_of(Kind kind);  // In network.cpp.

}  // namespace fastrnn
