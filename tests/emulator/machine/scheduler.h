// Runs a grid in an order that is as unkind as CUDA allows.
//
// Only the blocks that are promised to run together do: one cluster, or all of a cooperative grid.
// Their warps take turns of very different lengths in shuffled order, and some sleep through
// rounds.
#pragma once

#include "machine/state.h"

namespace emulator {

// Throws a fault if the kernel commits one, or can never finish.
void run_grid(Grid& grid, Random& random);

}  // namespace emulator
