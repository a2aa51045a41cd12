// Launches a kernel with its one argument.
#pragma once

#include "runtime.h"

namespace fastrnn::cuda {

template <class Argument>
void launch(void (*kernel)(Argument), const Grid& grid, const Argument& argument, Stream stream) {
  if (grid.blocks > 0)
    launch_untyped(reinterpret_cast<const void*>(kernel), grid, &argument, stream);
}

}  // namespace fastrnn::cuda
