// The instructions by which blocks pass values to each other.
#pragma once

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

// Through global memory. These go past the L1 cache, which other blocks' writes do not reach. Each
// word arrives whole, but in no order with the others.

FASTRNN_DEVICE void store_to_l2(Quad* to, Quad quad) {
  const std::uint32_t* const words = quad.values;
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

FASTRNN_DEVICE Quad load_from_l2(const Quad* from) {
  Quad quad;
  std::uint32_t* const words = quad.values;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from)
               : "memory");
  return quad;
}

// Orders this thread's earlier accesses before its later ones, for every block.
FASTRNN_DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Within a cluster, from sm_90 on.

// Counts the bytes that have arrived in this block, one phase after another.
struct ByteBarrier {
  std::uint64_t state;
};

FASTRNN_DEVICE std::uint32_t peer_address(const void* pointer, int peer) {
  std::uint32_t address = shared_address(pointer);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(peer));
  return address;
}

FASTRNN_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

FASTRNN_DEVICE void initialise(ByteBarrier& barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
               :
               : "r"(shared_address(&barrier))
               : "memory");
}

// One thread calls this once in each phase.
FASTRNN_DEVICE void expect_bytes(ByteBarrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(&barrier)), "r"(bytes)
               : "memory");
}

// The wait has the block's scope, as in CUTLASS: the bytes that it counts are in this block's
// shared memory. The cluster's scope would empty the L1 cache, and its fence wait for every load.
FASTRNN_DEVICE void await_phase(ByteBarrier& barrier, std::uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; waiting: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
      "@!done bra waiting; }"
      :
      : "r"(shared_address(&barrier)), "r"(parity)
      : "memory");
}

// These write to the peer's copy of `to`, and count the bytes on the peer's copy of `barrier`.
#define FASTRNN_ST_ASYNC "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"

FASTRNN_DEVICE void store_on_peer(float* to, float value, ByteBarrier& barrier, int peer) {
  asm volatile(FASTRNN_ST_ASYNC ".b32 [%0], %2, [%1];"
               :
               : "r"(peer_address(to, peer)), "r"(peer_address(&barrier, peer)), "r"(to_bits(value))
               : "memory");
}

FASTRNN_DEVICE void store_on_peer(Quad* to, Quad quad, ByteBarrier& barrier, int peer) {
  const std::uint32_t* const words = quad.values;
  asm volatile(FASTRNN_ST_ASYNC ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               :
               : "r"(peer_address(to, peer)), "r"(peer_address(&barrier, peer)), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

#undef FASTRNN_ST_ASYNC

}  // namespace fastrnn::cuda
