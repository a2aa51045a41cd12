// Applies a cell's equations to the rows of one step, while their sums are still in cache.
#pragma once

#include "cells/elman.h"
#include "simd/math.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct Pointwise {
  // Turns the input's sums into h, in place.
  void (*forward)(Matrix<T> sums, Matrix<const T> recurrent_sums, Index rows, Range units);
  // Turns the gradient of the output into that of the sums, in place.
  void (*backward)(Matrix<T> gradient, Matrix<const T> state_gradient, Matrix<const T> h,
                   Index rows, Range units);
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

template <class Cell, class T>
void forward_rows(Matrix<T> sums, Matrix<const T> recurrent_sums, Index rows, Range units) {
  for_each_vector<T>(rows, units, [=](Index row, Index unit) {
    const Vec<T> z = load(sums[row] + unit) + load(recurrent_sums[row] + unit);
    store(sums[row] + unit, Cell::forward(z));
  });
}

template <class Cell, class T>
void backward_rows(Matrix<T> gradient, Matrix<const T> state_gradient, Matrix<const T> h,
                   Index rows, Range units) {
  for_each_vector<T>(rows, units, [=](Index row, Index unit) {
    const Vec<T> dh = load(gradient[row] + unit) + load(state_gradient[row] + unit);
    store(gradient[row] + unit, Cell::backward(load(h[row] + unit), dh));
  });
}

template <class T>
Pointwise<T> pointwise(Activation activation) {
  return with_cell<VectorMath<T>>(activation, [](auto cell) {
    return Pointwise<T>{forward_rows<decltype(cell), T>, backward_rows<decltype(cell), T>};
  });
}

}  // namespace fastrnn::FASTRNN_ISA
