// Applies a cell's equations to the rows of one step, while their sums are still in cache.
#pragma once

#include "cells/cells.h"
#include "cpu/engine/cover.h"

namespace fastrnn::FASTRNN_ISA {

// What a cell keeps of a row lies vector by vector, so that it is written as one stream.
template <class T>
Index kept_width(Index units, const CellShape& cell) {
  return round_up(units, kLanes<T>) * cell.kept;
}

// One step. Gates lie `width` columns apart. Views that a cell has no use for are empty.
template <class T>
struct ForwardRows {
  Matrix<const T> input{}, recurrent;
  Matrix<const T> inner;  // The last gate's recurrent sums, if they are a product of their own.
  Matrix<T> memory, kept{};
  Matrix<T> result{};  // May be `input`.
  Index rows = 0, width;
  Range units;
};

template <class T>
struct BackwardRows {
  Matrix<const T> dh{}, more_dh;  // Added up.
  Matrix<const T> dgated;
  Matrix<const T> kept{};  // Or h, for a cell that keeps nothing else.
  Matrix<T> dmemory;
  Matrix<T> result{};  // May be `dh`.
  Index rows = 0, width;
  Range units;
};

// A layer's cell, looked up once so that the engines need not be compiled for each.
template <class T>
struct Pointwise {
  void (*forward)(const ForwardRows<T>&);
  void (*backward)(const BackwardRows<T>&);
  // The operands of the last gate's own product, for a cell that has one.
  void (*gated_state)(const ForwardRows<T>&) = nullptr;
  void (*candidate_gradient)(const BackwardRows<T>&) = nullptr;
};

template <class AnyCell, class T>
class CellRows {
 public:
  static Pointwise<T> functions(Index units) {
    constexpr int kBackwardBundle = kShape.memory == Memory::c ? 2 : 1;
    Pointwise<T> cell{Cover<T, 4, Whole>::apply, Cover<T, kBackwardBundle, Whole>::apply};
    if constexpr (kShape.gates_last_operand) {
      cell.gated_state = Cover<T, 1, InnerOperand>::apply;
      cell.candidate_gradient = Cover<T, 1, InnerOperand>::apply;
    }
    if constexpr (kShape.gates == 1) {
      if (units == 1) cell.forward = forward_one_unit;
    }
    return cell;
  }

 private:
  struct Whole {
    template <class Patch>
    static FASTRNN_INLINE void at(const ForwardRows<T>& step, Patch patch) {
      auto unit = read(step, patch);
      patch.write(Cell<Patch>::forward(unit), step.result);
      if (kShape.memory != Memory::none) patch.write(unit.memory, step.memory);
      if constexpr (kShape.kept > 0) {
        if (!step.kept) return;
        FASTRNN_UNROLL
        for (int i = 0; i < kShape.kept; ++i)
          patch.write(unit.kept[i], step.kept, i * kLanes<T>, kShape.kept);
      }
    }

    template <class Patch>
    static FASTRNN_INLINE void at(const BackwardRows<T>& step, Patch patch) {
      auto unit = read(step, patch);
      Cell<Patch>::backward(unit);
      if (kShape.memory != Memory::none) patch.write(unit.dmemory, step.dmemory);
      FASTRNN_UNROLL
      for (int i = 0; i < kSumGradients; ++i)
        patch.write(unit.dsums[i], step.result, i * step.width);
    }
  };

  // A vector for each row would be nearly empty. Gated cells would have too much to move.
  static void forward_one_unit(const ForwardRows<T>& step) {
    using Patch = ColumnPatch<T, 2>;
    const Index first = step.units.size() > 0 ? step.rows % Patch::kRows : step.rows;
    ForwardRows<T> rest = step;
    rest.rows = first;
    Cover<T, 4, Whole>::apply(rest);
    for (Index row = first; row < step.rows; row += Patch::kRows) Whole::at(rest, Patch{row});
  }

  struct InnerOperand {
    template <class Patch>
    static FASTRNN_INLINE void at(const ForwardRows<T>& step, Patch patch) {
      patch.write(Cell<Patch>::gated_state(read(step, patch)), step.result);
    }

    template <class Patch>
    static FASTRNN_INLINE void at(const BackwardRows<T>& step, Patch patch) {
      patch.write(Cell<Patch>::candidate_gradient(read(step, patch)), step.result);
    }
  };

  template <class Patch>
  using Cell = typename AnyCell::template With<typename Patch::Math>;

  static constexpr CellShape kShape = AnyCell::kShape;
  static constexpr int kSumGradients = kShape.sum_gradients();

  template <class Patch>
  static FASTRNN_INLINE auto read(const ForwardRows<T>& step, Patch patch) {
    ForwardUnit<typename Patch::Value> unit;
    FASTRNN_UNROLL
    for (int gate = 0; gate < kShape.gates; ++gate) {
      const bool inner = kShape.gates_last_operand && gate + 1 == kShape.gates;
      unit.input[gate] = patch.read(step.input, gate * step.width);
      unit.recurrent[gate] =
          inner ? patch.read(step.inner) : patch.read(step.recurrent, gate * step.width);
    }
    if (kShape.memory != Memory::none) unit.memory = patch.read(step.memory);
    return unit;
  }

  template <class Patch>
  static FASTRNN_INLINE auto read(const BackwardRows<T>& step, Patch patch) {
    BackwardUnit<typename Patch::Value> unit;
    unit.dh = patch.read(step.dh);
    // Only a projection, which follows a cell with a c, has added the two up already.
    if (kShape.memory != Memory::c || step.more_dh) unit.dh = unit.dh + patch.read(step.more_dh);
    if (kShape.gates_last_operand) unit.dgated = patch.read(step.dgated);
    if (kShape.memory != Memory::none) unit.dmemory = patch.read(step.dmemory);
    if (kShape.kept == 0) unit.h = patch.read(step.kept);
    FASTRNN_UNROLL
    for (int i = 0; i < kShape.kept; ++i)
      unit.kept[i] = patch.read(step.kept, i * kLanes<T>, kShape.kept);
    return unit;
  }
};

template <class T>
Pointwise<T> pointwise(Kind kind, Index units) {
  return with_cell<VectorMath<T, 1>>(
      kind, [=](auto cell) { return CellRows<decltype(cell), T>::functions(units); });
}

}  // namespace fastrnn::FASTRNN_ISA
