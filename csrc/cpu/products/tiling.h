// Sizes that the kernels and the planner must agree on.
#pragma once

#include "core/views.h"

namespace fastrnn {

// The height of a full register tile. With two vectors across, that is 12 sums in 16 registers.
constexpr Index kTileRows = 6;

// Dot products come this many columns at a time.
constexpr Index kDotColumns = 4;

}  // namespace fastrnn
