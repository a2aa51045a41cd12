// For blocks whose warps have different roles, and so run different code.
#pragma once

#include "platform/primitives.cuh"

// Unlike FASTRNN_KERNEL, it does not invite the compiler to spend every register on overlap, which
// ends in spills. The other warps give the overlap.
#define FASTRNN_KERNEL_WITH_ROLES(threads) __global__ void __launch_bounds__(threads)

namespace fastrnn::cuda {

// The shuffle shows the compiler that all lanes agree. A role then keeps its loop counters and
// offsets in the registers that the warp shares.
FASTRNN_DEVICE unsigned uniform_warp_index() { return shuffle_from(thread_index() / 32u, 0); }

// As `sync_block`, but each warp may call it from a place of its own.
template <int kThreads>
FASTRNN_DEVICE void sync_roles() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

}  // namespace fastrnn::cuda
