// PyTorch's tensors, read and made through DLPack's exchange API and with no link to PyTorch.
#pragma once

#include <pybind11/pybind11.h>

#include "bindings/dlpack.h"

namespace fastrnn {

namespace py = pybind11;

class PyTorch {
 public:
  // Null unless the class is Tensor or Parameter. A subclass may mean anything by its memory.
  static const PyTorch* of(py::handle type) {
    const PyTorch* const torch = find(type);
    return torch && (type.is(torch->tensor_) || type.is(torch->parameter_)) ? torch : nullptr;
  }

  // OpenMP keeps a thread count for each thread. PyTorch hands its own to a thread only when that
  // thread first asks for it or runs an operation.
  static void apply_thread_count() {
    thread_local bool is_applied = false;
    static PyObject* const name = PyUnicode_InternFromString("torch");
    PyObject* const torch = is_applied ? nullptr : PyDict_GetItem(PyImport_GetModuleDict(), name);
    if (!torch || !py::hasattr(torch, "get_num_threads")) return;
    py::handle(torch).attr("get_num_threads")();
    is_applied = true;
  }

  // Returns whether the tensor has strided memory. `view` is valid until the tensor changes.
  bool describe(py::handle tensor, DlTensor& view) const {
    if (exchange_->describe(tensor.ptr(), &view) == 0) return true;
    PyErr_Clear();
    return false;
  }

  // A tensor that owns `managed`.
  py::object adopt(DlManagedTensor* managed) const {
    void* tensor;
    if (exchange_->import_owning(managed, &tensor) != 0) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(static_cast<PyObject*>(tensor));
  }

  // DLPack does not tell that a tensor's values are minus what its memory holds. Asking is slow,
  // and PyTorch makes such views only of imaginary parts, which lie apart. So a parameter with
  // adjacent elements is not asked.
  bool is_negated(py::handle tensor, bool has_adjacent_elements) const {
    if (has_adjacent_elements && py::type::handle_of(tensor).is(parameter_)) return false;
    return is_true(PyObject_CallOneArg(is_neg_.ptr(), tensor.ptr()));
  }

  bool is_recording() const { return is_true(PyObject_CallNoArgs(is_grad_enabled_.ptr())); }
  bool requires_grad(py::handle tensor) const {
    return is_true(PyObject_GetAttr(tensor.ptr(), requires_grad_.ptr()));
  }

 private:
  PyTorch() {
    const py::module_ torch = py::module_::import("torch");
    tensor_ = torch.attr("Tensor");
    parameter_ = torch.attr("nn").attr("Parameter");
    is_neg_ = tensor_.attr("is_neg");
    is_grad_enabled_ = torch.attr("is_grad_enabled");
    exchange_ = tensor_.attr(DlExchange::kAttributeName).cast<py::capsule>();
    if (exchange_->major != DlExchange::kMajor)
      throw std::runtime_error("this PyTorch has a newer DLPack than fastrnn knows");
  }

  // Null until a class with the exchange API turns up in a process that has imported PyTorch.
  static const PyTorch* find(py::handle type) {
    static const PyTorch* found = nullptr;  // The GIL guards it. It is never freed.
    if (!found && PyDict_GetItemString(PyImport_GetModuleDict(), "torch") &&
        py::hasattr(type, DlExchange::kAttributeName))
      found = new PyTorch;
    return found;
  }

  static bool is_true(PyObject* answer) {
    if (!answer) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(answer).ptr() == Py_True;
  }

  py::object tensor_, parameter_, is_neg_, is_grad_enabled_;
  py::object requires_grad_ =
      py::reinterpret_steal<py::object>(PyUnicode_InternFromString("requires_grad"));
  const DlExchange* exchange_;
};

}  // namespace fastrnn
