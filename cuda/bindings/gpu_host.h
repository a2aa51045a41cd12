// Memory and the stream come from the caller's array library. The Python side is `GpuArrays` in
// python/fastrnn/_devices/gpu_arrays.py.
#pragma once

#include "bindings/python_host.h"
#include "engine.h"

namespace fastrnn::cuda {

class GpuHost final : public PythonHost<Host> {
 public:
  using PythonHost::PythonHost;

  Array allocate(Type type, const Sizes& shape) override {
    const py::tuple sizes(shape.rank());
    for (int axis = 0; axis < shape.rank(); ++axis) sizes[axis] = shape[axis];
    return adopt(library_.empty(sizes, kTypeNames[static_cast<int>(type)]), type, shape);
  }

  int device() const override { return library_.device_index; }

  Stream stream() override {
    return reinterpret_cast<Stream>(library_.arrays.attr("stream")().cast<std::uintptr_t>());
  }

  // Whatever holds it is freed by Python, and so with the GIL.
  std::shared_ptr<char> allocate_lasting(Index bytes) override {
    const Array memory = allocate(Type::byte, {std::max<Index>(bytes, 1)});
    return {std::make_shared<py::object>(object_of(memory)), static_cast<char*>(memory.data)};
  }

  char* blas_workspace(Index bytes) override {
    const Index size = std::max<Index>(bytes, 1);
    const py::object memory = library_.arrays.attr("blas_workspace")(size);
    return static_cast<char*>(adopt(memory, Type::byte, {size}).data);
  }

 private:
  Array adopt(const py::object& result, Type type, const Sizes& shape) {
    Array array;
    require(library_.view(result, type, array) && array.shape == shape, "a new array");
    return own(result, type, array.data, shape);
  }
};

}  // namespace fastrnn::cuda
