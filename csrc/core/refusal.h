// How the core turns down an argument. It does so before any work.
#pragma once

#include <stdexcept>
#include <string>

#include "core/array.h"

namespace fastrnn {

// An argument, and for one of several arrays, its layer or its place in a flattened state.
struct Name {
  const char* argument;
  Index index = -1;
};

// Its message starts with the argument.
struct Refusal : std::invalid_argument {
  Refusal(Name name, const std::string& reason)
      : std::invalid_argument(name.argument + reason), name(name) {}

  Name name;
};

[[noreturn]] inline void refuse_shape(Name name, const Array& array, const std::string& expected) {
  throw Refusal(
      name, (array ? " has shape " + array.shape.text() : " is absent") + "; expected " + expected);
}

// For what no user can pass, since the front ends build it.
inline void require(bool condition, const char* argument) {
  if (!condition) throw Refusal({argument}, " has an unexpected type, shape or value");
}

}  // namespace fastrnn
