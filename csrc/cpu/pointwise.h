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

template <class T, class Body>
FASTRNN_INLINE void for_each_vector(Index rows, Range units, Body body) {
  if (units.size() > kLanes<T>) {
    for (Index row = 0; row < rows; ++row) {
      for (Index unit = units.begin; unit < units.end; unit += kLanes<T>) body(row, unit);
    }
  } else if (units.size() > 0) {  // For a tiny layer an inner loop would be most of the work.
    for (Index row = 0; row < rows; ++row) body(row, units.begin);
  }
}

// The places of a bundle's vectors: side by side in one row, or in one column of several rows.
template <class T, int kCount, bool kAcross>
struct Place {
  using Math = VectorMath<T, kCount>;
  using Value = typename Math::Value;

  Index row, column;

  // Where each vector has `spread` slots side by side, `offset` picks one.
  template <class U>
  FASTRNN_INLINE U* at(Matrix<U> array, int i, Index offset, int spread) const {
    return array[kAcross ? row : row + i] + (kAcross ? column + i * kLanes<T> : column) * spread +
           offset;
  }
  FASTRNN_INLINE Value read(Matrix<const T> array, Index offset = 0, int spread = 1) const {
    return Value::of([&](int i)
                         FASTRNN_INLINE_LAMBDA { return load(at(array, i, offset, spread)); });
  }
  FASTRNN_INLINE void write(const Value& value, Matrix<T> array, Index offset = 0,
                            int spread = 1) const {
    FASTRNN_UNROLL
    for (int i = 0; i < kCount; ++i) store(at(array, i, offset, spread), value.parts[i]);
  }
};

// The odd vectors at the end go first, the last of all: what that writes past the end of a gate
// is then overwritten.
template <class T, int kCount, class Body>
FASTRNN_INLINE void for_each_bundle(Index rows, Range units, Body body) {
  const Index whole = units.size() / (kCount * kLanes<T>)*(kCount * kLanes<T>);
  for (Index odd = ceil_div(units.size() - whole, kLanes<T>); odd-- > 0;) {
    const Index column = units.begin + whole + odd * kLanes<T>;
    Index row = 0;
    for (; row + kCount <= rows; row += kCount) body(Place<T, kCount, false>{row, column});
    for (; row < rows; ++row) body(Place<T, 1, true>{row, column});
  }
  for (Index row = 0; whole > 0 && row < rows; ++row) {
    for (Index column = units.begin; column < units.begin + whole; column += kCount * kLanes<T>)
      body(Place<T, kCount, true>{row, column});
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

template <class AnyCell, class T>
class CellRows {
 public:
  static void forward(const ForwardRows<T>& given) {
    for_each_bundle<T, kBundle>(
        given.rows, given.units, [step = given](auto place) FASTRNN_INLINE_LAMBDA {
          auto unit = read(step, place);
          place.write(Cell<decltype(place)>::forward(unit), step.result);
          if (kShape.memory != Memory::none) place.write(unit.memory, step.memory);
          if (!step.kept) return;
          FASTRNN_UNROLL
          for (int i = 0; i < kShape.kept; ++i)
            place.write(unit.kept[i], step.kept, i * kLanes<T>, kShape.kept);
        });
  }

  static void backward(const BackwardRows<T>& given) {
    for_each_bundle<T, kBackwardBundle>(
        given.rows, given.units, [step = given](auto place) FASTRNN_INLINE_LAMBDA {
          auto unit = read(step, place);
          Cell<decltype(place)>::backward(unit);
          if (kShape.memory != Memory::none) place.write(unit.dmemory, step.dmemory);
          FASTRNN_UNROLL
          for (int i = 0; i < kShape.gates + kShape.scales_last_sum; ++i)
            place.write(unit.dsums[i], step.result, i * step.width);
        });
  }

  // The operands of the last gate's own product, for a cell that has one.

  static void gated_state(const ForwardRows<T>& given) {
    if constexpr (kShape.gates_last_operand) {
      for_each_bundle<T, 1>(given.rows, given.units, [step = given](auto place) {
        place.write(Cell<decltype(place)>::gated_state(read(step, place)), step.result);
      });
    }
  }

  static void candidate_gradient(const BackwardRows<T>& given) {
    if constexpr (kShape.gates_last_operand) {
      for_each_bundle<T, 1>(given.rows, given.units, [step = given](auto place) {
        place.write(Cell<decltype(place)>::candidate_gradient(read(step, place)), step.result);
      });
    }
  }

 private:
  template <class Place>
  using Cell = typename AnyCell::template With<typename Place::Math>;

  static constexpr CellShape kShape = AnyCell::kShape;
  static constexpr int kBundle = 4, kBackwardBundle = kShape.memory == Memory::c ? 2 : 1;

  template <class Place>
  static FASTRNN_INLINE auto read(const ForwardRows<T>& step, Place place) {
    ForwardUnit<typename Place::Value> unit;
    FASTRNN_UNROLL
    for (int gate = 0; gate < kShape.gates; ++gate) {
      const bool inner = kShape.gates_last_operand && gate + 1 == kShape.gates;
      unit.input[gate] = place.read(step.input, gate * step.width);
      unit.recurrent[gate] =
          inner ? place.read(step.inner) : place.read(step.recurrent, gate * step.width);
    }
    if (kShape.memory != Memory::none) unit.memory = place.read(step.memory);
    return unit;
  }

  template <class Place>
  static FASTRNN_INLINE auto read(const BackwardRows<T>& step, Place place) {
    BackwardUnit<typename Place::Value> unit;
    unit.dh = place.read(step.dh);
    // Only a projection, which follows a cell with a c, has added the two up already.
    if (kShape.memory != Memory::c || step.more_dh) unit.dh = unit.dh + place.read(step.more_dh);
    if (kShape.gates_last_operand) unit.dgated = place.read(step.dgated);
    if (kShape.memory != Memory::none) unit.dmemory = place.read(step.dmemory);
    if (kShape.kept == 0) unit.h = place.read(step.kept);
    FASTRNN_UNROLL
    for (int i = 0; i < kShape.kept; ++i)
      unit.kept[i] = place.read(step.kept, i * kLanes<T>, kShape.kept);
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
  return with_cell<VectorMath<T, 1>>(kind, [](auto cell) {
    using Rows = CellRows<decltype(cell), T>;
    return Pointwise<T>{Rows::forward, Rows::gated_state, Rows::backward, Rows::candidate_gradient};
  });
}

}  // namespace fastrnn::FASTRNN_ISA
