// Takes the place of cuda/engine.cu for a type that a quick build leaves out.
#include <stdexcept>

#include "engine.h"

namespace fastrnn::cuda {

// tests/conftest.py skips a test that meets this.
constexpr const char* kAbsent = "this build of the emulator leaves out the type";

template <>
void run_forward(Job&, const ForwardCall<FASTRNN_TYPE>&, const Context&) {
  throw std::runtime_error(kAbsent);
}

template <>
void run_backward(const Job&, const BackwardCall<FASTRNN_TYPE>&, const Context&) {
  throw std::runtime_error(kAbsent);
}

}  // namespace fastrnn::cuda
