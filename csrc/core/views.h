// Non-owning views of arrays. Strides count elements.
#pragma once

#include <cstddef>
#include <type_traits>

namespace fastrnn {

using Index = std::ptrdiff_t;

constexpr Index ceil_div(Index n, Index unit) { return (n + unit - 1) / unit; }
constexpr Index round_up(Index n, Index unit) { return ceil_div(n, unit) * unit; }

struct Range {
  Index begin = 0, end = 0;

  Index size() const { return end - begin; }
};

// A device may name elements whose type is known only at run time, and say what points to those.
template <class T>
struct PointerTo {
  using Type = T*;
};

template <class T>
using Pointer = typename PointerTo<T>::Type;

// Rows of adjacent elements. A view with no data stands for zeros, or for a result nobody wants.
template <class T>
struct Matrix {
  Pointer<T> data{};
  Index stride = 0;

  explicit operator bool() const { return bool(data); }
  Pointer<T> operator[](Index row) const { return data + row * stride; }
  Matrix from(Index row, Index column = 0) const {
    return data ? Matrix{(*this)[row] + column, stride} : Matrix{};
  }
  template <class U, class = std::enable_if_t<std::is_same_v<U, const T>>>
  operator Matrix<U>() const {
    return {data, stride};
  }
};

// [T, B, width] with adjacent features. The two strides absorb `batch_first`.
template <class T>
struct Sequences {
  Pointer<T> data{};
  Index time_stride = 0, batch_stride = 0;
  const Index* step_rows = nullptr;  // In PyTorch's packed layout, the row where each step starts.

  explicit operator bool() const { return bool(data); }
  Pointer<T> at(Index t, Index b) const {
    return data + (step_rows ? step_rows[t] * batch_stride : t * time_stride) + b * batch_stride;
  }
  Sequences from(Index column) const {
    return {data + column, time_stride, batch_stride, step_rows};
  }
};

}  // namespace fastrnn
