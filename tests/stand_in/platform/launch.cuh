// cuda/platform/launch.cuh for the CPU.
#pragma once

#include "fibers.h"

namespace fastrnn::cuda {

template <class Argument>
void launch(void (*kernel)(Argument), const Grid& grid, const Argument& argument, Stream) {
  static_assert(sizeof(Argument) <= 4096, "more than a kernel's arguments may take");
  stand_in::run_grid(grid, [&] { kernel(argument); });
}

}  // namespace fastrnn::cuda
