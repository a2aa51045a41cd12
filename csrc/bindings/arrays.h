// NumPy arrays in and out. The Python layer explains mistakes to users; the checks here only make
// sure that no argument can lead the kernels outside an array.
#pragma once

#include <pybind11/numpy.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>

#include "call.h"

namespace fastrnn {

namespace py = pybind11;

inline void require(bool condition, const char* name) {
  if (!condition) throw py::value_error(std::string(name) + " has an unexpected type, shape or value");
}

constexpr Index kAnySize = -1;

// An aligned array of this type and shape, whose last axis is contiguous.
template <class T>
py::array checked_array(py::handle object, std::initializer_list<Index> shape, const char* name) {
  require(py::isinstance<py::array_t<T, 0>>(object), name);
  const auto array = py::reinterpret_borrow<py::array>(object);
  const Index rank = shape.size();
  require(array.ndim() == rank && (array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_), name);
  for (Index axis = 0; axis < rank; ++axis) {
    require(shape.begin()[axis] == kAnySize || shape.begin()[axis] == array.shape()[axis], name);
  }
  require(array.shape()[rank - 1] <= 1 || array.strides()[rank - 1] == sizeof(T) || array.size() == 0, name);
  return array;
}

template <class T>
Index stride_of(const py::array& array, Index axis) {
  return array.strides()[axis] / Index{sizeof(T)};
}

// In the next three, None gives an empty view.

template <class T>
const T* read_vector(py::handle object, Index size, const char* name) {
  if (object.is_none()) return nullptr;
  return static_cast<const T*>(checked_array<T>(object, {size}, name).data());
}

template <class T>
Matrix<const T> read_matrix(py::handle object, Index rows, Index columns, const char* name) {
  if (object.is_none()) return {};
  const py::array array = checked_array<T>(object, {rows, columns}, name);
  return {static_cast<const T*>(array.data()), stride_of<T>(array, 0)};
}

template <class T>
Sequences<const T> read_sequences(py::handle object, const Schedule& schedule, Index width, const char* name) {
  if (object.is_none()) return {};
  const py::array array = checked_array<T>(object, {schedule.steps(), schedule.sequences(), width}, name);
  return {static_cast<const T*>(array.data()), stride_of<T>(array, 0), stride_of<T>(array, 1)};
}

// An uninitialised, contiguous result.
template <class T>
struct NewArray {
  NewArray(std::initializer_list<Index> shape) {
    Index bytes = sizeof(T);
    for (const Index size : shape) bytes = checked_size(bytes, size);
    if (bytes < Buffer::kSmallestMapped) {
      array = py::array_t<T>(shape);
    } else {
      auto buffer = std::make_unique<Buffer>(bytes);
      const py::capsule owner(buffer.get(), [](void* owned) { delete static_cast<Buffer*>(owned); });
      memory = buffer.release();
      array = py::array_t<T>(shape, reinterpret_cast<T*>(memory->data()), owner);
    }
    data = static_cast<T*>(py::reinterpret_borrow<py::array>(array).mutable_data());
  }

  py::object array;
  T* data;
  const Buffer* memory = nullptr;
};

// The next three append a new array to `results` and return a view of it.

template <class T>
T* add_vector(py::list& results, Index size) {
  const NewArray<T> vector{size};
  results.append(vector.array);
  return vector.data;
}

template <class T>
Matrix<T> add_matrix(py::list& results, Index rows, Index columns) {
  const NewArray<T> matrix{rows, columns};
  results.append(matrix.array);
  return {matrix.data, columns};
}

template <class T>
Result<T> add_sequences(py::list& results, const Schedule& schedule, Index width, bool batch_first) {
  const Index steps = schedule.steps(), sequences = schedule.sequences();
  const NewArray<T> result{batch_first ? sequences : steps, batch_first ? steps : sequences, width};
  results.append(result.array);
  return {{result.data, batch_first ? width : sequences * width, batch_first ? steps * width : width}, result.memory};
}

}  // namespace fastrnn
