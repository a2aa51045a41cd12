// Views the arrays of one library, device and type. Whatever the kernels cannot read as it is goes
// back to Python, to be converted or explained: see `Arrays` in python/fastrnn/_devices/arrays.py.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <string>
#include <tuple>

#include "bindings/tensors.h"
#include "core/refusal.h"

namespace fastrnn {

using NumPy = py::detail::npy_api;

inline bool is_numpy(py::handle object) {
  return Py_TYPE(object.ptr()) == NumPy::get().PyArray_Type_;
}

// NumPy has no bfloat16 until a package such as ml_dtypes adds one. The GIL protects this.
inline int numpy_bfloat16 = -1;

inline int numpy_number_of(Type type) {
  constexpr int kHalf = 23;
  constexpr int kNumbers[] = {NumPy::NPY_FLOAT_, NumPy::NPY_DOUBLE_, kHalf, 0, NumPy::NPY_INT64_,
                              NumPy::NPY_BOOL_,  NumPy::NPY_UINT8_};
  return type == Type::bfloat16 ? numpy_bfloat16 : kNumbers[static_cast<int>(type)];
}

// What an array is for, which decides its type.
enum class Role { weight, values, state, flags, integers };
constexpr const char* kRoleNames[] = {"weight", "values", "state", "flags", "integers"};

struct Library {
  using Reads = bool (*)(const Array&);

  Library(py::object given, Reads reads, Reads reads_weight)
      : arrays(std::move(given)),
        array_class(arrays.attr("array_class")),
        empty(arrays.attr("empty")),
        capsule(arrays.attr("capsule")),
        type(type_named(arrays.attr("type_name").cast<std::string>())),
        torch(PyTorch::of(array_class)),
        reads(reads),
        reads_weight(reads_weight) {
    std::tie(device_type, device_index) = arrays.attr("dlpack_device").cast<std::pair<int, int>>();
    if (type == Type::bfloat16 && on_host() && !torch) numpy_bfloat16 = py::dtype("bfloat16").num();
  }

  static Type type_named(const std::string& name) {
    const auto found = std::find(std::begin(kTypeNames), std::end(kTypeNames), name);
    require(found != std::end(kTypeNames), "type_name");
    return static_cast<Type>(found - std::begin(kTypeNames));
  }

  bool on_host() const { return device_type == DlTensor::kCpu; }

  // Fills in an empty view, if the object is an array of this type on the host or on our device.
  bool view(py::handle object, Type wanted, Array& array) const {
    array.type = wanted;
    if (is_numpy(object)) return view_numpy(object, wanted, array);
    if (!capsule.is_none() && py::isinstance(object, array_class)) {
      const py::object exported = capsule(object);
      const void* const tensor = PyCapsule_GetPointer(exported.ptr(), DlTensor::kCapsuleName);
      if (!tensor) throw py::error_already_set();
      return view_dlpack(*static_cast<const DlTensor*>(tensor), wanted, array);
    }
    const PyTorch* const of_object = PyTorch::of(py::type::handle_of(object));
    DlTensor tensor;
    // Another library's tensor on a GPU has to wait for its own stream, which a conversion does.
    return of_object && of_object->describe(object, tensor) && view_dlpack(tensor, wanted, array) &&
           (torch || array.on_host);
  }

  py::object arrays, array_class, empty;
  py::object capsule;  // Exports an array as DLPack. None if there is a quicker way.
  Type type;
  const PyTorch* torch;       // Null for another library.
  Reads reads, reads_weight;  // Whether the device takes this layout.
  int device_type, device_index;

 private:
  static bool view_numpy(py::handle object, Type wanted, Array& array) {
    const auto* const given = py::detail::array_proxy(object.ptr());
    const auto* const element = py::detail::array_descriptor_proxy(given->descr);
    if (element->type_num != numpy_number_of(wanted) || element->byteorder == '>' ||
        !(given->flags & NumPy::NPY_ARRAY_ALIGNED_) || given->nd > Sizes::kMostAxes)
      return false;
    array.is_given = true, array.data = given->data;
    for (int axis = 0; axis < given->nd; ++axis) {
      array.shape.append(given->dimensions[axis]);
      array.strides.append(given->strides[axis] / bytes_of(wanted));
    }
    return true;
  }

  bool view_dlpack(const DlTensor& given, Type wanted, Array& array) const {
    const int where = given.device_type == DlTensor::kPinned    ? DlTensor::kCpu
                      : given.device_type == DlTensor::kManaged ? DlTensor::kCuda
                                                                : given.device_type;
    const bool is_ours = where == device_type && given.device_index == device_index;
    array.is_given = true, array.on_host = where == DlTensor::kCpu;
    array.data = given.data ? given.data + given.byte_offset : nullptr;
    if (!(is_ours || array.on_host) || !given.holds(wanted) || given.rank > Sizes::kMostAxes ||
        reinterpret_cast<std::uintptr_t>(array.data) % bytes_of(wanted) != 0)
      return false;
    for (int axis = 0; axis < given.rank; ++axis) {
      array.shape.append(given.shape[axis]);
      if (given.strides) array.strides.append(given.strides[axis]);
    }
    if (!given.strides) array.strides = array.shape.dense_strides();
    return true;
  }
};

}  // namespace fastrnn
