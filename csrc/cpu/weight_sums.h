// The gradients of one layer's weights, summed a block of rows at a time.
//
// Each team has sums of its own and they are added in a fixed order, so results repeat exactly.
#pragma once

#include <algorithm>

#include "call.h"
#include "cpu/pack.h"
#include "cpu/product.h"

namespace fastrnn::FASTRNN_ISA {

// A block's gradients of the sums z, and the units whose weights this thread is to update.
template <class T>
struct SumsBlock {
  Matrix<const T> dz;
  Index rows;
  Range units;
  bool first;  // The first block starts the sums, so that they need no clearing.
  Prefetcher& prefetcher;
};

template <class T>
class WeightSums {
 public:
  // The first team sums straight into the results; the others pass null.
  WeightSums(Arena& arena, const Layer& layer, const Weights<T>* results)
      : inputs_(layer.inputs),
        units_(layer.units),
        w_ih_(results ? results->w_ih : arena.take_matrix<T>(units_, inputs_)),
        w_hh_(results ? results->w_hh : arena.take_matrix<T>(units_, units_)),
        bias_(arena.take<double>(units_)),
        edge_(arena.take_matrix<T>(units_, kLanes<T>)) {}

  void add_to_w_ih(const SumsBlock<T>& block, Panels<T> x) const {
    add_product(w_ih_, inputs_, block, x);
  }
  void add_to_w_hh(const SumsBlock<T>& block, Panels<T> previous_h) const {
    add_product(w_hh_, units_, block, previous_h);
  }

  void add_to_bias(const SumsBlock<T>& block) const {
    const auto& [dz, rows, units, first, prefetcher] = block;
    if (first) std::fill(bias_ + units.begin, bias_ + units.end, 0.0);
    for (Index unit = units.begin; unit < units.end; unit += kLanes<T>) {
      const Vec<T> sums = column_sums(dz.from(0, unit), rows);
      for (Index i = 0; i < std::min(kLanes<T>, units.end - unit); ++i) bias_[unit + i] += sums[i];
    }
  }

  void clear(Range units) const {
    std::fill(w_ih_[units.begin], w_ih_[units.end], T{});
    std::fill(w_hh_[units.begin], w_hh_[units.end], T{});
    std::fill(bias_ + units.begin, bias_ + units.end, 0.0);
  }

  void add(const WeightSums& other, Range units) const {
    add_elements(w_ih_[units.begin], other.w_ih_[units.begin], units.size() * inputs_);
    add_elements(w_hh_[units.begin], other.w_hh_[units.begin], units.size() * units_);
    add_elements(bias_ + units.begin, other.bias_ + units.begin, units.size());
  }

  void write_bias(T* gradient, Range units) const {
    if (gradient) std::copy(bias_ + units.begin, bias_ + units.end, gradient + units.begin);
  }

 private:
  // sums[unit][column] += dz[row][unit] * operand[row][column], over the rows.
  void add_product(Matrix<T> sums, Index columns, const SumsBlock<T>& block,
                   Panels<T> operand) const {
    const auto& [dz, rows, units, first, prefetcher] = block;
    const Matrix<const T> a = dz.from(0, units.begin);
    const Matrix<T> c = sums.from(units.begin);
    const Index whole = columns / kLanes<T> * kLanes<T>;
    multiply<Left::transposed>(
        Product<T>{a, first ? Matrix<T>{} : c, c, units.size(), rows, {0, whole}, prefetcher},
        operand);
    if (whole == columns) return;
    // The sums have no padding, so their last part-vector takes a detour.
    const Matrix<T> edge = edge_.from(units.begin);
    multiply<Left::transposed>(
        Product<T>{a, {}, edge, units.size(), rows, {0, kLanes<T>}, prefetcher},
        operand.from(0, whole));
    for (Index unit = 0; unit < units.size(); ++unit) {
      for (Index column = whole; column < columns; ++column) {
        c[unit][column] = edge[unit][column - whole] + (first ? 0 : c[unit][column]);
      }
    }
  }

  static Vec<T> column_sums(Matrix<const T> a, Index rows) {
    Vec<T> sums[4] = {};
    Index row = 0;
    for (; row + 4 <= rows; row += 4) {
      FASTRNN_UNROLL
      for (Index i = 0; i < 4; ++i) sums[i] += load(a[row + i]);
    }
    for (; row < rows; ++row) sums[0] += load(a[row]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  template <class U>
  static void add_elements(U* __restrict to, const U* __restrict from, Index count) {
    for (Index i = 0; i < count; ++i) to[i] += from[i];
  }

  Index inputs_, units_;
  Matrix<T> w_ih_, w_hh_;
  double* bias_;  // In float32, the error of a sum over thousands of blocks would show.
  Matrix<T> edge_;
};

}  // namespace fastrnn::FASTRNN_ISA
