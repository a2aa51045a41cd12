// What Python does for the core on any device, and how it makes the CPU's results.
#pragma once

#include "bindings/classes.h"
#include "bindings/gil.h"
#include "bindings/library.h"
#include "core/host.h"
#include "runtime/memory.h"

namespace fastrnn {

// `Base` is a device's `Host`. Results live at least as long as this object does.
template <class Base>
class PythonHost : public Base {
 public:
  explicit PythonHost(const Library& library) : library_(library) {}

  void run_long(const std::function<void(const Interrupted&)>& work) override { without_gil(work); }

  const std::vector<py::object>& results() const { return results_; }

 protected:
  Array own(py::object result, Type type, void* data, const Sizes& shape,
            const Buffer* memory = nullptr, bool column_major = false) {
    results_.reserve(8);
    return {.is_given = true,
            .on_host = library_.on_host(),
            .type = type,
            .data = data,
            .shape = shape,
            .strides = shape.dense_strides(column_major),
            .owner = results_.emplace_back(std::move(result)).ptr(),
            .memory = memory};
  }

  const Library& library_;

 private:
  std::vector<py::object> results_;
};

inline py::object object_of(const Array& result) {
  return py::reinterpret_borrow<py::object>(result.owner ? static_cast<PyObject*>(result.owner)
                                                         : Py_None);
}

// A NumPy array, and its memory if it is large enough to live in a Buffer. py::array's constructor
// would double the cost of a small one.
inline std::pair<py::object, const Buffer*> new_array(Type type, const Sizes& shape, Index bytes,
                                                      bool column_major = false) {
  const py::object owner = bytes < Buffer::kSmallestMapped ? py::object() : wrap(Buffer(bytes));
  const Buffer* const memory = owner ? unwrap<Buffer>(owner) : nullptr;
  const NumPy& numpy = NumPy::get();
  const auto array = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, numpy.PyArray_DescrFromType_(numpy_number_of(type)), shape.rank(),
      const_cast<Index*>(shape.begin()), nullptr, memory ? memory->data() : nullptr,
      (memory ? NumPy::NPY_ARRAY_WRITEABLE_ : 0) |
          (column_major ? NumPy::NPY_ARRAY_F_CONTIGUOUS_ : 0),
      nullptr));
  if (!array || (owner && numpy.PyArray_SetBaseObject_(array.ptr(), owner.inc_ref().ptr()) != 0))
    throw py::error_already_set();
  return {array, memory};
}

class CpuHost final : public PythonHost<Host> {
 public:
  explicit CpuHost(const Library& library) : PythonHost(library) { PyTorch::apply_thread_count(); }

  Array allocate(Type type, const Sizes& shape) override { return new_result(type, shape, false); }

  Array allocate_like(Type type, const Array& like) override {
    return new_result(type, like.shape, like.is_column_major());
  }

 private:
  Array new_result(Type type, const Sizes& shape, bool column_major) {
    Index bytes = bytes_of(type);
    for (const Index size : shape) bytes = checked_size(bytes, size);
    if (library_.torch) return new_tensor(type, shape, bytes, column_major);
    const auto [array, memory] = new_array(type, shape, bytes, column_major);
    return own(array, type, py::detail::array_proxy(array.ptr())->data, shape, memory,
               column_major);
  }

  struct TensorMemory : DlManagedTensor {
    Sizes shape, strides;
    Buffer buffer;
  };

  Array new_tensor(Type type, const Sizes& shape, Index bytes, bool column_major) {
    auto* const memory =
        new TensorMemory{{}, shape, shape.dense_strides(column_major), Buffer(bytes)};
    memory->major = DlExchange::kMajor;
    memory->release = [](DlManagedTensor* self) { delete static_cast<TensorMemory*>(self); };
    memory->tensor = {.data = memory->buffer.data(),
                      .device_type = DlTensor::kCpu,
                      .device_index = 0,
                      .rank = shape.rank(),
                      .code = DlTensor::code_of(type),
                      .bits = std::uint8_t(8 * bytes_of(type)),
                      .lanes = 1,
                      .shape = memory->shape.begin(),
                      .strides = memory->strides.begin(),
                      .byte_offset = 0};
    return own(library_.torch->adopt(memory), type, memory->buffer.data(), shape, &memory->buffer,
               column_major);
  }
};

}  // namespace fastrnn
