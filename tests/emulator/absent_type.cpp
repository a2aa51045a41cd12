// Takes the place of cuda/engine.cu for a type that a quick build leaves out.
#include <stdexcept>

#include "engine.h"

namespace fastrnn::cuda {

// tests/conftest.py skips a test that meets this.
constexpr const char* kAbsent = "this build of the emulator leaves out the type";

template <class S>
void Engine<S>::forward(Job&, const ForwardCall<S>&, const Steps&, Host&) {
  throw std::runtime_error(kAbsent);
}

template <class S>
void Engine<S>::backward(const Job&, const BackwardCall<S>&, Host&) {
  throw std::runtime_error(kAbsent);
}

template <class S>
void Engine<S>::copy_weights(const Model&, const std::vector<WeightArrays>&, Host&) {
  throw std::runtime_error(kAbsent);
}

template struct Engine<FASTRNN_TYPE>;

}  // namespace fastrnn::cuda
