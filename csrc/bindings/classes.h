// C++ objects in Python.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <typeinfo>

namespace fastrnn {

// Its methods must take `self` by reference, since a pointer may be None.
template <class T>
pybind11::class_<T> bind_class(pybind11::module_& module, const char* name) {
  pybind11::class_<T> bound(module, name, pybind11::module_local());
  // pybind11 calls this for an object that only __new__ has made, and then uses the raw memory.
  pybind11::detail::get_type_info(typeid(T))->operator_new = [](std::size_t) -> void* {
    throw pybind11::type_error("this object's __init__ has not run");
  };
  return bound;
}

// An object that Python only holds. A capsule is several times quicker to make than an instance.
template <class T>
pybind11::object wrap(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  const pybind11::capsule capsule(owned.get(), typeid(T).name(), [](PyObject* self) {
    delete static_cast<T*>(PyCapsule_GetPointer(self, typeid(T).name()));
  });
  owned.release();
  return capsule;
}

// Null unless `wrap` made the object of a T.
template <class T>
T* unwrap(pybind11::handle object) {
  if (!PyCapsule_IsValid(object.ptr(), typeid(T).name())) return nullptr;
  return static_cast<T*>(PyCapsule_GetPointer(object.ptr(), typeid(T).name()));
}

}  // namespace fastrnn
