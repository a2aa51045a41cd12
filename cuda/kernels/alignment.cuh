// Whether several values can move in one instruction.
#pragma once

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

template <class Vector>
FASTRNN_DEVICE bool is_aligned_for(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) % sizeof(Vector) == 0;
}

}  // namespace fastrnn::cuda
