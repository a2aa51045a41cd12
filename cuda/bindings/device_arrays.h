// Arrays on a GPU, read through DLPack and allocated by the caller's library. The Python side is
// `DeviceArrays` in python/fastrnn/_cuda/arrays.py.
#pragma once

#include <pybind11/stl.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "bindings/dlpack.h"
#include "bindings/records.h"
#include "runtime.h"

namespace fastrnn::cuda {

struct Element {
  const char* name;
  DlTensor::Code code;
};

template <class T>
constexpr Element element() {
  if (std::is_same_v<T, float>) return {"float32", DlTensor::kFloat};
  if (std::is_same_v<T, double>) return {"float64", DlTensor::kFloat};
  if (std::is_same_v<T, Half>) return {"float16", DlTensor::kFloat};
  if (std::is_same_v<T, BFloat16>) return {"bfloat16", DlTensor::kBFloat};
  if (std::is_same_v<T, std::int64_t>) return {"int64", DlTensor::kInt};
  if (std::is_same_v<T, std::uint8_t>) return {"bool", DlTensor::kBool};
  return {"uint8", DlTensor::kUnsigned};
}

using Sizes = std::vector<Index>;

class DeviceArrays {
 public:
  explicit DeviceArrays(py::handle python)
      : python_(python),
        capsule_(python.attr("capsule")),
        empty_(python.attr("empty")),
        index_(python.attr("index").cast<int>()) {}

  int index() const { return index_; }
  std::string value_type() const { return py::str(python_.attr("value_type")); }
  Stream stream() const {
    return reinterpret_cast<Stream>(python_.attr("stream")().cast<std::uintptr_t>());
  }

  Sizes shape_of(py::handle array, const char* name) const {
    const py::object capsule = capsule_(array);
    const DlTensor& tensor = open(capsule, name);
    return {tensor.shape, tensor.shape + tensor.rank};
  }

  // Null for None. The array must be contiguous or, if `swapped`, be so with its first two axes
  // swapped.
  template <class T>
  T* read(py::handle array, const Sizes& shape, const char* name, bool swapped = false) const {
    if (array.is_none()) return nullptr;
    const py::object capsule = capsule_(array);
    const DlTensor& tensor = open(capsule, name);
    require(tensor.code == element<T>().code && tensor.bits == 8 * sizeof(T) && tensor.lanes == 1,
            name);
    require(std::equal(shape.begin(), shape.end(), tensor.shape, tensor.shape + tensor.rank), name);
    const bool empty = std::count(shape.begin(), shape.end(), 0);
    Index stride = 1;
    for (int i = tensor.rank - 1; i >= 0 && !empty; --i) {
      const int axis = swapped && i < 2 ? 1 - i : i;
      require(shape[axis] == 1 || (tensor.strides ? tensor.strides[axis] == stride
                                                  : !swapped || shape[0] == 1 || shape[1] == 1),
              name);
      stride *= shape[axis];
    }
    char* const data = tensor.data + tensor.byte_offset;
    require(reinterpret_cast<std::uintptr_t>(data) % sizeof(T) == 0, name);
    return reinterpret_cast<T*>(data);
  }

  // Sets `data` to the memory of a new array.
  template <class T>
  py::object allocate(T*& data, const Sizes& shape) const {
    const py::object array = empty_(shape, element<T>().name);
    data = read<T>(array, shape, "a new array");
    return array;
  }

  // The same for cuBLAS's workspace, which the calls of a capture may share.
  py::object blas_workspace(char*& data, Index bytes) const {
    const py::object array = python_.attr("blas_workspace")(bytes);
    data = read<char>(array, {bytes}, "a workspace");
    return array;
  }

 private:
  const DlTensor& open(py::handle capsule, const char* name) const {
    const DlTensor* const tensor = as_tensor(capsule);
    require(tensor && is_device_memory(tensor->device_type) && tensor->device_index == index_,
            name);
    return *tensor;
  }

  py::handle python_;
  py::object capsule_, empty_;
  int index_;
};

}  // namespace fastrnn::cuda
