// An array as a front end hands it over, before anything is known of its shape.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <string>

#include "core/views.h"

namespace fastrnn {

enum class Type { float32, float64, float16, bfloat16, int64, boolean, byte };

constexpr const char* kTypeNames[] = {"float32", "float64", "float16", "bfloat16",
                                      "int64",   "bool",    "uint8"};

constexpr int bytes_of(Type type) {
  constexpr int kBytes[] = {4, 8, 2, 2, 8, 1, 1};
  return kBytes[static_cast<int>(type)];
}

// The type of sums and states.
constexpr Type sum_type(Type type) { return type == Type::float64 ? type : Type::float32; }

template <class S>
struct SumOf {
  using Type = std::conditional_t<std::is_same_v<S, double>, double, float>;
};

template <class S>
using Sum = typename SumOf<S>::Type;

// One number for each axis.
class Sizes {
 public:
  static constexpr int kMostAxes = 4;

  Sizes(std::initializer_list<Index> sizes = {}) {
    for (const Index size : sizes) append(size);
  }

  Sizes& append(Index size) { return sizes_[rank_++] = size, *this; }

  int rank() const { return rank_; }
  const Index* begin() const { return sizes_; }
  const Index* end() const { return sizes_ + rank_; }
  Index operator[](int axis) const { return sizes_[axis]; }
  Index back() const { return sizes_[rank_ - 1]; }
  Index count() const { return std::accumulate(begin(), end(), Index{1}, std::multiplies()); }
  bool has_zero() const { return std::find(begin(), end(), 0) != end(); }

  bool operator==(const Sizes& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(), std::equal_to());
  }

  // The strides of a contiguous array of this shape. Only a matrix may be column-major.
  Sizes dense_strides(bool column_major = false) const {
    if (column_major) return {1, sizes_[0]};
    Sizes strides = *this;
    for (Index axis = rank_ - 1, stride = 1; axis >= 0; stride *= sizes_[axis--])
      strides.sizes_[axis] = stride;
    return strides;
  }

  std::string text() const {
    std::string items;
    for (const Index size : *this) items += (items.empty() ? "" : ", ") + std::to_string(size);
    return "[" + items + "]";
  }

 private:
  Index sizes_[kMostAxes] = {};
  int rank_ = 0;
};

class Buffer;

// Its type and layout are ones that its device reads, for what it is used for.
struct Array {
  bool is_given = false;
  bool on_host = true;
  Type type = Type::float32;
  void* data = nullptr;
  Sizes shape{}, strides{};        // Strides count elements.
  void* owner = nullptr;           // Of a result: whatever the front end knows it by.
  const Buffer* memory = nullptr;  // Of a result, if it lies in one.

  explicit operator bool() const { return is_given; }

  // Whether it is a matrix in which each column's elements are adjacent, and no row's are.
  bool is_column_major() const {
    return strides.rank() == 2 && strides[0] == 1 && strides[1] != 1 && shape[0] > 1 &&
           shape[1] > 1;
  }

  template <class T>
  Pointer<T> pointer() const {
    if constexpr (std::is_pointer_v<Pointer<T>>) {
      return static_cast<T*>(data);
    } else {
      return {data, type};
    }
  }

  // The last two axes, at `index` along the one before them.
  template <class T>
  Matrix<T> matrix(Index index = 0) const {
    const int rank = shape.rank();
    return {pointer<T>() + (data && rank > 2 ? index * strides[rank - 3] : 0),
            rank > 1 ? strides[rank - 2] : 0};
  }
};

}  // namespace fastrnn
