// Sets of a warp's lanes, as the bits of a word.
#pragma once

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

// Every lane must take part.
FASTRNN_DEVICE std::uint32_t lanes_where(bool holds) { return __ballot_sync(~0u, holds); }

FASTRNN_DEVICE int last_lane_of(std::uint32_t lanes) { return 31 - __clz(lanes); }

}  // namespace fastrnn::cuda
