// Everything that the kernels ask of the hardware, and all the PTX. tests/stand_in has the same
// functions for the CPU, so that the kernels can be tested without a GPU.
#pragma once

#include <cstdint>

#include "types.h"

#define FASTRNN_KERNEL(threads) __global__ void __launch_bounds__(threads, 1)
#define FASTRNN_ARGUMENT const __grid_constant__
#define FASTRNN_DEVICE __device__ __forceinline__
#define FASTRNN_UNROLL _Pragma("unroll")

namespace fastrnn::cuda {

// What this code is being compiled for: 90 for sm_90, and 0 in the pass for the host.
#ifdef __CUDA_ARCH__
constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
constexpr int kArchitecture = 0;
#endif

FASTRNN_DEVICE int thread_index() { return threadIdx.x; }
FASTRNN_DEVICE int block_index() { return blockIdx.x; }
FASTRNN_DEVICE int block_count() { return gridDim.x; }
FASTRNN_DEVICE int grid_row() { return blockIdx.y; }
FASTRNN_DEVICE void sync_block() { __syncthreads(); }

template <class T>
FASTRNN_DEVICE T& shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

// Numbers.

FASTRNN_DEVICE std::uint32_t to_bits(float value) { return __float_as_uint(value); }
FASTRNN_DEVICE float from_bits(std::uint32_t bits) { return __uint_as_float(bits); }

FASTRNN_DEVICE float from_half(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
}

FASTRNN_DEVICE Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
}

// Within one unit in the last place. A division has a branch, which would keep gates from
// overlapping.
FASTRNN_DEVICE float reciprocal(float value) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// Warps. Every lane must take part.

template <class T>
FASTRNN_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0u, value, lane_mask);
}

FASTRNN_DEVICE std::uint32_t warp_max(std::uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (int mask = 16; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
  return value;
#endif
}

// sums[16, 8] += a[16, 16] * b[16, 8], with two float16 values to a word. For g = lane / 4 and
// c = lane % 4, and writing 2c for the pair (2c, 2c + 1), a lane holds
//   a: [g, 2c], [g + 8, 2c], [g, 2c + 8], [g + 8, 2c + 8]
//   b: [2c, g], [2c + 8, g]
//   sums: [g, 2c], [g + 8, 2c]
FASTRNN_DEVICE void multiply_tile(float (&sums)[4], const std::uint32_t (&a)[4],
                                  const std::uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  FASTRNN_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

// Blocks that meet in global memory.

FASTRNN_DEVICE void store_release(std::uint32_t* flag, std::uint32_t value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

// Spins until a counter, which may wrap around, reaches `value`.
FASTRNN_DEVICE void await_acquire(const std::uint32_t* flag, std::uint32_t value) {
  std::uint32_t seen;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
  } while (static_cast<std::int32_t>(seen - value) < 0);
}

// Reads past the L1 cache, which other blocks' writes do not reach.
FASTRNN_DEVICE Pack<std::uint32_t, 4> load_from_l2(const Pack<std::uint32_t, 4>* from) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(from));
  return {{words.x, words.y, words.z, words.w}};
}

// Clusters, from sm_90 on. The planner never picks them for code that was compiled for less.

#if __CUDA_ARCH__ >= 900
#define FASTRNN_CLUSTER_PTX(...) asm volatile(__VA_ARGS__)
#else
#define FASTRNN_CLUSTER_PTX(...) __trap()
#endif

// Counts the bytes that have arrived in this block, one phase after another.
struct ByteBarrier {
  std::uint64_t state;
};

FASTRNN_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

FASTRNN_DEVICE std::uint32_t peer_address(const void* pointer, int peer) {
  std::uint32_t address = shared_address(pointer);
  FASTRNN_CLUSTER_PTX("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(peer));
  return address;
}

FASTRNN_DEVICE void sync_cluster() {
  FASTRNN_CLUSTER_PTX(
      "barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" :: : "memory");
}

FASTRNN_DEVICE void initialise(ByteBarrier& barrier) {
  FASTRNN_CLUSTER_PTX(
      "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
          shared_address(&barrier)) : "memory");
}

// One thread calls this once in each phase.
FASTRNN_DEVICE void expect_bytes(ByteBarrier& barrier, int bytes) {
  FASTRNN_CLUSTER_PTX(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes) : "memory");
}

FASTRNN_DEVICE void await_phase(ByteBarrier& barrier, std::uint32_t parity) {
  for (std::uint32_t done = 0; !done;) {
    FASTRNN_CLUSTER_PTX(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(shared_address(&barrier)),
        "r"(parity) : "memory");
  }
}

// Writes to the peer's copy of `to`, and counts the bytes on the peer's copy of `barrier`.
template <int kWords>
FASTRNN_DEVICE void store_on_peer(Pack<std::uint32_t, kWords>* to, Pack<std::uint32_t, kWords> pack,
                                  ByteBarrier& barrier, int peer) {
  [[maybe_unused]] const std::uint32_t target = peer_address(to, peer),
                                       counter = peer_address(&barrier, peer);
  [[maybe_unused]] const std::uint32_t* words = pack.values;
#define FASTRNN_ST_ASYNC "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
  if constexpr (kWords == 1) {
    FASTRNN_CLUSTER_PTX(FASTRNN_ST_ASYNC ".b32 [%0], %2, [%1];" ::"r"(target), "r"(counter),
                        "r"(words[0]) : "memory");
  } else if constexpr (kWords == 2) {
    FASTRNN_CLUSTER_PTX(FASTRNN_ST_ASYNC ".v2.b32 [%0], {%2, %3}, [%1];" ::"r"(target),
                        "r"(counter), "r"(words[0]), "r"(words[1]) : "memory");
  } else {
    static_assert(kWords == 4);
    FASTRNN_CLUSTER_PTX(FASTRNN_ST_ASYNC ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(target),
                        "r"(counter), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                        "r"(words[3]) : "memory");
  }
#undef FASTRNN_ST_ASYNC
}

}  // namespace fastrnn::cuda
