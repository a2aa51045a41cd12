#pragma once

#include <stdexcept>

namespace emulator {

// Anything that a GPU would refuse, or leave undefined. The runtime turns it into a CUDA error.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* complaint) {
  if (!holds) throw Fault(complaint);
}

}  // namespace emulator
