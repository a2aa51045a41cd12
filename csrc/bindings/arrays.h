// NumPy arrays in and out.
#pragma once

#include <pybind11/numpy.h>

#include <initializer_list>
#include <memory>

#include "bindings/records.h"
#include "call.h"

namespace fastrnn {

using NumPy = py::detail::npy_api;

// A plain, aligned array of this type and shape, whose last axis is contiguous.
template <class T>
py::array checked_array(py::handle object, std::initializer_list<Index> shape, const char* name) {
  require(Py_TYPE(object.ptr()) == NumPy::get().PyArray_Type_ &&
              py::isinstance<py::array_t<T, 0>>(object),
          name);
  const auto array = py::reinterpret_borrow<py::array>(object);
  const Index rank = shape.size();
  require(array.ndim() == rank && (array.flags() & NumPy::NPY_ARRAY_ALIGNED_), name);
  for (Index axis = 0; axis < rank; ++axis) {
    require(shape.begin()[axis] == kAnySize || shape.begin()[axis] == array.shape()[axis], name);
  }
  require(
      array.strides()[rank - 1] == sizeof(T) || array.shape()[rank - 1] == 1 || array.size() == 0,
      name);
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
Sequences<const T> read_sequences(py::handle object, const Schedule& schedule, Index width,
                                  const char* name) {
  if (object.is_none()) return {};
  const py::array array =
      checked_array<T>(object, {schedule.steps(), schedule.sequences(), width}, name);
  return {static_cast<const T*>(array.data()), stride_of<T>(array, 0), stride_of<T>(array, 1)};
}

// An uninitialised, contiguous result. Large ones live in a Buffer.
template <class T>
struct NewArray {
  NewArray() = default;
  NewArray(std::initializer_list<Index> shape) : width(shape.end()[-1]) {
    Index bytes = sizeof(T);
    for (const Index size : shape) bytes = checked_size(bytes, size);
    if (bytes >= Buffer::kSmallestMapped) {
      auto buffer = std::make_unique<Buffer>(bytes);
      const py::capsule owner(buffer.get(),
                              [](void* owned) { delete static_cast<Buffer*>(owned); });
      memory = buffer.release();
      array = py::array_t<T>(shape, reinterpret_cast<T*>(memory->data()), owner);
    } else {  // py::array_t's constructor would double the cost of a small array.
      const NumPy& numpy = NumPy::get();
      array = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
          numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(), shape.size(),
          const_cast<Index*>(shape.begin()), nullptr, nullptr, 0, nullptr));
      if (!array) throw py::error_already_set();
    }
    data = static_cast<T*>(py::reinterpret_borrow<py::array>(array).mutable_data());
  }

  Matrix<T> matrix() const { return {data, width}; }

  py::object array = py::none();
  T* data = nullptr;
  Index width = 0;
  const Buffer* memory = nullptr;
};

// y or dx, with its first two axes in the caller's order.
template <class T>
py::object new_sequences(Result<T>& view, const Schedule& schedule, Index width, bool batch_first) {
  const Index steps = schedule.steps(), sequences = schedule.sequences();
  const NewArray<T> result{batch_first ? sequences : steps, batch_first ? steps : sequences, width};
  view = {
      {result.data, batch_first ? width : sequences * width, batch_first ? steps * width : width},
      result.memory};
  return result.array;
}

}  // namespace fastrnn
