// Runs one warp, whose lanes may be at different instructions.
//
// The lanes at the earliest instruction go first, so that those behind catch up and rejoin the
// rest. Lanes that wait or spin yield until all the others have had their turn, so none can starve.
#pragma once

#include "machine/state.h"

namespace emulator {

// Runs at most `budget` instructions. Returns whether it ran any.
bool take_turn(Warp& warp, int budget);

// Such as "warp 1 of block 0, at `bar.sync 0`".
std::string describe(const Warp& warp, int at);

}  // namespace emulator
