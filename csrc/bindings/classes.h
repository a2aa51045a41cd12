// Python classes for C++ types.
#pragma once

#include <pybind11/pybind11.h>

namespace fastrnn {

// Its methods must take `self` by reference, since a pointer may be None.
template <class T>
pybind11::class_<T> bind_class(pybind11::module_& module, const char* name) {
  pybind11::class_<T> bound(module, name);
  // pybind11 calls this for an object that only __new__ has made, and then uses the raw memory.
  pybind11::detail::get_type_info(typeid(T))->operator_new = [](std::size_t) -> void* {
    throw pybind11::type_error("this object's __init__ has not run");
  };
  return bound;
}

}  // namespace fastrnn
