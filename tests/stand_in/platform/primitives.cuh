// cuda/platform/primitives.cuh for the CPU. That file says what each function means.
#pragma once

#include <algorithm>
#include <cstring>

#include "fibers.h"
#include "halves.h"

#define FASTRNN_KERNEL(threads) void
#define FASTRNN_ARGUMENT const
#define FASTRNN_DEVICE inline
#define FASTRNN_UNROLL

namespace fastrnn::cuda {

using stand_in::current_thread;

inline int thread_index() { return current_thread().index; }
inline int block_index() { return current_thread().block->index; }
inline int block_count() { return current_thread().grid->blocks; }
inline int grid_row() { return current_thread().block->row; }
inline void sync_block() { arrive_and_wait(current_thread().block->barrier); }

template <class T>
T& shared_memory() {
  std::vector<char>& shared = current_thread().block->shared;
  return *reinterpret_cast<T*>(&shared.at(sizeof(T) - 1) + 1 - sizeof(T));
}

inline float reciprocal(float value) { return 1 / value; }

// Shows a value to the warp, and returns a function from a lane to that lane's value.
template <class T>
auto share_with_warp(const T& value) {
  stand_in::Warp& warp = current_thread().block->warps[thread_index() / 32];
  auto* const slots = warp.slots[warp.barrier.generation % 2];
  static_assert(sizeof(T) <= sizeof(slots[0]));
  std::memcpy(slots[thread_index() % 32], &value, sizeof(T));
  arrive_and_wait(warp.barrier);
  return [slots](int lane) -> const T& { return *reinterpret_cast<const T*>(slots[lane]); };
}

template <class T>
T shuffle_xor(T value, int lane_mask) {
  return share_with_warp(value)((thread_index() % 32) ^ lane_mask);
}

inline std::uint32_t warp_max(std::uint32_t value) {
  const auto of_lane = share_with_warp(value);
  for (int lane = 0; lane < 32; ++lane) value = std::max(value, of_lane(lane));
  return value;
}

inline void multiply_tile(float (&sums)[4], const std::uint32_t (&a)[4],
                          const std::uint32_t (&b)[2]) {
  struct Fragments {
    float a[8], b[4];
  } own;
  const auto half_of = [](const std::uint32_t* words, int i) {
    return from_half({static_cast<std::uint16_t>(words[i / 2] >> i % 2 * 16)});
  };
  for (int i = 0; i < 8; ++i) own.a[i] = half_of(a, i);
  for (int i = 0; i < 4; ++i) own.b[i] = half_of(b, i);
  const auto of_lane = share_with_warp(own);
  const int lane = thread_index() % 32;
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    double sum = sums[i];
    for (int c = 0; c < 4; ++c) {  // Terms 2c, 2c + 1, 2c + 8 and 2c + 9.
      const float* const left = of_lane(row % 8 * 4 + c).a + row / 8 * 2;
      const float* const right = of_lane(column * 4 + c).b;
      sum += (double{left[0]} * right[0] + double{left[1]} * right[1]) +
             (double{left[4]} * right[2] + double{left[5]} * right[3]);
    }
    sums[i] = sum;
    if (std::abs(sums[i]) > std::abs(sum))
      sums[i] = std::nextafter(sums[i], 0);  // Tensor cores truncate.
  }
}

inline void store_release(std::uint32_t* flag, std::uint32_t value) { *flag = value; }

inline void await_acquire(const std::uint32_t* flag, std::uint32_t value) {
  stand_in::wait_until([=] { return static_cast<std::int32_t>(*flag - value) >= 0; });
}

inline Pack<std::uint32_t, 4> load_from_l2(const Pack<std::uint32_t, 4>* from) { return *from; }

struct ByteBarrier {
  std::int32_t missing_bytes;
  std::uint16_t phase;
  bool expecting;

  void count(int bytes) {
    missing_bytes += bytes;
    if (expecting && missing_bytes == 0) expecting = false, ++phase;
  }
};

inline void sync_cluster() { arrive_and_wait(*current_thread().block->cluster_barrier); }
inline void initialise(ByteBarrier& barrier) { barrier = {}; }

inline void expect_bytes(ByteBarrier& barrier, int bytes) {
  barrier.expecting = true;
  barrier.count(bytes);
}

inline void await_phase(ByteBarrier& barrier, std::uint32_t parity) {
  stand_in::wait_until([&barrier, parity] { return barrier.phase % 2 != parity; });
}

template <class T>
T& on_peer(T* own, int peer) {
  stand_in::Block& block = *current_thread().block;
  return reinterpret_cast<T&>(
      block.cluster[peer].shared.at(reinterpret_cast<char*>(own) - block.shared.data()));
}

template <int kWords>
void store_on_peer(Pack<std::uint32_t, kWords>* to, Pack<std::uint32_t, kWords> pack,
                   ByteBarrier& barrier, int peer) {
  on_peer(to, peer) = pack;
  on_peer(&barrier, peer).count(-4 * kWords);
}

}  // namespace fastrnn::cuda
