// Covers the rows of one step with bundles of vectors.
#pragma once

#include "simd/math.h"

namespace fastrnn::FASTRNN_ISA {

// Where a bundle's vectors lie: side by side in one row, or in one column of several rows.
template <class T, int kCount, bool kAcross>
struct Patch {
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

// A bundle that has one row's only unit in each lane.
template <class T, int kCount>
struct ColumnPatch {
  using Math = VectorMath<T, kCount>;
  using Value = typename Math::Value;
  static constexpr Index kRows = kCount * kLanes<T>;

  Index row;

  FASTRNN_INLINE Value read(Matrix<const T> array, Index offset = 0) const {
    return Value::of([&](int i) FASTRNN_INLINE_LAMBDA {
      return load_strided(array[row + i * kLanes<T>] + offset, array.stride);
    });
  }
  FASTRNN_INLINE void write(const Value& value, Matrix<T> array) const {
    FASTRNN_UNROLL
    for (Index i = 0; i < kRows; ++i) *array[row + i] = value.parts[i / kLanes<T>][i % kLanes<T>];
  }
};

// Calls `Equations::at(step, patch)` for bundles of at most kCount vectors that cover a step.
//
// The odd vectors at a row's end go first, the last of all: what that writes past a gate's end is
// overwritten. Each shape of bundle has a function of its own, since a small step has little time
// for setting up the others.
template <class T, int kCount, class Equations>
class Cover {
 public:
  template <class Step>
  static void apply(const Step& step) {
    const Index odd_begin = step.units.end - step.units.size() % kWidth;
    if (const Index odd = ceil_div(step.units.end - odd_begin, kLanes<T>); odd > 0) {
      const Index tall = step.rows / kCount * kCount;
      if (tall > 0) down(step, tall, odd_begin, odd);
      row_ends<kCount>(step, tall, odd_begin, odd);
    }
    if (odd_begin > step.units.begin) across(step, odd_begin);
  }

 private:
  static constexpr Index kWidth = kCount * kLanes<T>;

  template <class Step>
  [[gnu::noinline]] static void down(const Step& step, Index rows, Index first, Index vectors) {
    for (Index column = first + (vectors - 1) * kLanes<T>; column >= first; column -= kLanes<T>) {
      for (Index row = 0; row < rows; row += kCount)
        Equations::at(step, Patch<T, kCount, false>{row, column});
    }
  }

  template <int kMost, class Step>
  static FASTRNN_INLINE void row_ends(const Step& step, Index row, Index column, Index vectors) {
    if constexpr (kMost > 1) {
      if (vectors < kMost) return row_ends<kMost - 1>(step, row, column, vectors);
    }
    for (; row < step.rows; ++row) one<kMost>(step, row, column);
  }

  template <int kVectors, class Step>
  [[gnu::noinline]] static void one(const Step& step, Index row, Index column) {
    Equations::at(step, Patch<T, kVectors, true>{row, column});
  }

  // From left to right, so that the tape is one rising stream, which the hardware prefetches.
  template <class Step>
  [[gnu::noinline]] static void across(const Step& step, Index end) {
    for (Index row = 0; row < step.rows; ++row) {
      for (Index column = step.units.begin; column < end; column += kWidth)
        Equations::at(step, Patch<T, kCount, true>{row, column});
    }
  }
};

}  // namespace fastrnn::FASTRNN_ISA
