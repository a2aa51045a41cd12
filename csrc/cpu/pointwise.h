// Applies a cell's equations to the rows of one step, while their sums are still in cache.
#pragma once

#include "cells/cells.h"
#include "simd/math.h"

namespace fastrnn::FASTRNN_ISA {

// What a cell keeps of a row lies vector by vector, so that it is written as one stream.
template <class T>
Index kept_width(Index units, const CellShape& cell) {
  return round_up(units, kLanes<T>) * cell.kept;
}

// One step. Gates lie `width` columns apart. Views that a cell has no use for are empty.
template <class T>
struct ForwardRows {
  Matrix<const T> input, recurrent;
  Matrix<const T> inner;  // The last gate's recurrent sums, if they are a product of their own.
  Matrix<T> memory, kept;
  Matrix<T> result;  // May be `input`.
  Index rows, width;
  Range units;
};

template <class T>
struct BackwardRows {
  Matrix<const T> dh, more_dh;  // Added up.
  Matrix<const T> dgated;
  Matrix<const T> kept;  // Or h, for a cell that keeps nothing else.
  Matrix<T> dmemory;
  Matrix<T> result;  // May be `dh`.
  Index rows, width;
  Range units;
};

// The last vector goes first: what it writes past the end of a gate is then overwritten.
template <class T, class Body>
FASTRNN_INLINE void for_each_vector(Index rows, Range units, Body body) {
  if (units.size() > kLanes<T>) {
    const Index last = (units.end - 1) / kLanes<T> * kLanes<T>;
    for (Index row = 0; row < rows; ++row) {
      body(row, last);
      for (Index unit = units.begin; unit < last; unit += kLanes<T>) body(row, unit);
    }
  } else if (units.size() > 0) {  // For a tiny layer an inner loop would be most of the work.
    for (Index row = 0; row < rows; ++row) body(row, units.begin);
  }
}

// to = combine(a, b)
template <class T, class A, class Combine>
void combine_rows(Matrix<T> to, Matrix<A> a, Matrix<T> b, Index rows, Range columns,
                  Combine combine) {
  for_each_vector<T>(rows, columns, [=](Index row, Index column) {
    store(to[row] + column, combine(load(a[row] + column), load(b[row] + column)));
  });
}

template <class Cell, class T>
class CellRows {
 public:
  static void forward(const ForwardRows<T>& given) {
    for_each_vector<T>(given.rows, given.units,
                       [step = given](Index row, Index column) FASTRNN_INLINE_LAMBDA {
                         ForwardUnit<Vec<T>> unit = read(step, row, column);
                         store(step.result[row] + column, Cell::forward(unit));
                         if (kShape.memory != Memory::none)
                           store(step.memory[row] + column, unit.memory);
                         if (!step.kept) return;
                         FASTRNN_UNROLL
                         for (int i = 0; i < kShape.kept; ++i)
                           store(step.kept[row] + kept_at(column, i), unit.kept[i]);
                       });
  }

  static void backward(const BackwardRows<T>& given) {
    for_each_vector<T>(given.rows, given.units,
                       [step = given](Index row, Index column) FASTRNN_INLINE_LAMBDA {
                         BackwardUnit<Vec<T>> unit = read(step, row, column);
                         Cell::backward(unit);
                         if (kShape.memory != Memory::none)
                           store(step.dmemory[row] + column, unit.dmemory);
                         FASTRNN_UNROLL
                         for (int i = 0; i < kShape.gates + kShape.scales_last_sum; ++i)
                           store(step.result[row] + i * step.width + column, unit.dsums[i]);
                       });
  }

  // The operands of the last gate's own product, for a cell that has one.

  static void gated_state(const ForwardRows<T>& step) {
    if constexpr (kShape.gates_last_operand) {
      for_each_vector<T>(step.rows, step.units, [step](Index row, Index column) {
        store(step.result[row] + column, Cell::gated_state(read(step, row, column)));
      });
    }
  }

  static void candidate_gradient(const BackwardRows<T>& step) {
    if constexpr (kShape.gates_last_operand) {
      for_each_vector<T>(step.rows, step.units, [step](Index row, Index column) {
        store(step.result[row] + column, Cell::candidate_gradient(read(step, row, column)));
      });
    }
  }

 private:
  static constexpr CellShape kShape = Cell::kShape;

  static constexpr Index kept_at(Index column, int i) {
    return column * kShape.kept + i * kLanes<T>;
  }

  static FASTRNN_INLINE ForwardUnit<Vec<T>> read(const ForwardRows<T>& step, Index row,
                                                 Index column) {
    ForwardUnit<Vec<T>> unit;
    FASTRNN_UNROLL
    for (int gate = 0; gate < kShape.gates; ++gate) {
      const Index at = gate * step.width + column;
      const bool inner = kShape.gates_last_operand && gate + 1 == kShape.gates;
      unit.input[gate] = load(step.input[row] + at);
      unit.recurrent[gate] = load(inner ? step.inner[row] + column : step.recurrent[row] + at);
    }
    if (kShape.memory != Memory::none) unit.memory = load(step.memory[row] + column);
    return unit;
  }

  static FASTRNN_INLINE BackwardUnit<Vec<T>> read(const BackwardRows<T>& step, Index row,
                                                  Index column) {
    BackwardUnit<Vec<T>> unit;
    unit.dh = load(step.dh[row] + column);
    // Only a projection, which follows a cell with a c, has added the two up already.
    if (kShape.memory != Memory::c || step.more_dh) unit.dh += load(step.more_dh[row] + column);
    if (kShape.gates_last_operand) unit.dgated = load(step.dgated[row] + column);
    if (kShape.memory != Memory::none) unit.dmemory = load(step.dmemory[row] + column);
    if (kShape.kept == 0) unit.h = load(step.kept[row] + column);
    FASTRNN_UNROLL
    for (int i = 0; i < kShape.kept; ++i) unit.kept[i] = load(step.kept[row] + kept_at(column, i));
    return unit;
  }
};

// A layer's cell, looked up once so that the engines need not be compiled for each.
template <class T>
struct Pointwise {
  void (*forward)(const ForwardRows<T>&);
  void (*gated_state)(const ForwardRows<T>&);
  void (*backward)(const BackwardRows<T>&);
  void (*candidate_gradient)(const BackwardRows<T>&);
};

template <class T>
Pointwise<T> pointwise(Kind kind) {
  return with_cell<VectorMath<T>>(kind, [](auto cell) {
    using Rows = CellRows<decltype(cell), T>;
    return Pointwise<T>{Rows::forward, Rows::gated_state, Rows::backward, Rows::candidate_gradient};
  });
}

}  // namespace fastrnn::FASTRNN_ISA
