// What the kernels ask of threads, warps and the number units. This folder has all the PTX.
#pragma once

#include <cstdint>

#include "types.h"

#define FASTRNN_KERNEL(threads) __global__ void __launch_bounds__(threads, 1)
#define FASTRNN_ARGUMENT const __grid_constant__
#define FASTRNN_DEVICE __device__ __forceinline__
#define FASTRNN_UNROLL _Pragma("unroll")
#define FASTRNN_DO_NOT_UNROLL _Pragma("unroll 1")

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
FASTRNN_DEVICE void sync_warp() { __syncwarp(); }

template <class T>
FASTRNN_DEVICE T& shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

FASTRNN_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// Work that makes the value stays before this point, and work that uses it stays after.
template <class T>
FASTRNN_DEVICE T pinned(T value) {
  std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t> bits;
  static_assert(sizeof(bits) == sizeof(T));
  memcpy(&bits, &value, sizeof(T));
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(bits));
  } else {
    asm volatile("" : "+r"(bits));
  }
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// Global memory, without branches.

// One instruction. The assembler would make three of a mad.wide in a loop.
FASTRNN_DEVICE std::uint64_t multiply_add(std::uint32_t a, std::uint32_t b, std::uint64_t sum) {
  asm("{ .reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low; "
      "madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "+l"(sum)
      : "r"(a), "r"(b));
  return sum;
}

#define FASTRNN_IF(condition, instruction) \
  "{ .reg .pred wanted; setp.ne.b32 wanted, " condition ", 0; @wanted " instruction "; }"

// Less than a word is extended with zeros.
template <int kBytes>
FASTRNN_DEVICE void load_if(bool wanted, std::uint32_t* to, std::uint64_t from) {
  const int test = wanted;
  if constexpr (kBytes == 1) {
    asm volatile(FASTRNN_IF("%1", "ld.global.u8 %0, [%2]") : "+r"(to[0]) : "r"(test), "l"(from));
  } else if constexpr (kBytes == 2) {
    asm volatile(FASTRNN_IF("%1", "ld.global.u16 %0, [%2]") : "+r"(to[0]) : "r"(test), "l"(from));
  } else if constexpr (kBytes == 4) {
    asm volatile(FASTRNN_IF("%1", "ld.global.u32 %0, [%2]") : "+r"(to[0]) : "r"(test), "l"(from));
  } else if constexpr (kBytes == 8) {
    asm volatile(FASTRNN_IF("%2", "ld.global.v2.u32 {%0, %1}, [%3]")
                 : "+r"(to[0]), "+r"(to[1])
                 : "r"(test), "l"(from));
  } else {
    static_assert(kBytes == 16);
    asm volatile(FASTRNN_IF("%4", "ld.global.v4.u32 {%0, %1, %2, %3}, [%5]")
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
                 : "r"(test), "l"(from));
  }
}

template <int kBytes>
FASTRNN_DEVICE void store_if(bool wanted, std::uint64_t to, const std::uint32_t* from) {
#define FASTRNN_STORE(type, values, ...)                            \
  asm volatile(FASTRNN_IF("%0", "st.global." type " [%1], " values) \
               :                                                    \
               : "r"(int{wanted}), "l"(to), __VA_ARGS__)
  if constexpr (kBytes == 2) {
    FASTRNN_STORE("u16", "%2", "h"(static_cast<std::uint16_t>(from[0])));
  } else if constexpr (kBytes == 4) {
    FASTRNN_STORE("u32", "%2", "r"(from[0]));
  } else if constexpr (kBytes == 8) {
    FASTRNN_STORE("v2.u32", "{%2, %3}", "r"(from[0]), "r"(from[1]));
  } else {
    static_assert(kBytes == 16);
    FASTRNN_STORE("v4.u32", "{%2, %3, %4, %5}", "r"(from[0]), "r"(from[1]), "r"(from[2]),
                  "r"(from[3]));
  }
#undef FASTRNN_STORE
}

#undef FASTRNN_IF

// Numbers.

FASTRNN_DEVICE std::uint32_t to_bits(float value) { return __float_as_uint(value); }
FASTRNN_DEVICE float from_bits(std::uint32_t bits) { return __uint_as_float(bits); }

// (bits & kKept) | kSet, in one instruction. The compiler would take two.
template <std::uint32_t kKept, std::uint32_t kSet>
FASTRNN_DEVICE std::uint32_t mask_and_set(std::uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "n"(kKept), "n"(kSet));
  return bits;
}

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

FASTRNN_DEVICE BFloat16 to_bfloat16(float value) {
  BFloat16 result;
  if constexpr (kArchitecture >= 80) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  } else {
    const std::uint32_t bits = to_bits(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    result.bits = value == value ? rounded >> 16 : 0x7fff;
  }
  return result;
}

// One instruction each, within one and two units in the last place. Subnormal numbers count as 0.
FASTRNN_DEVICE float approximate_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

FASTRNN_DEVICE float approximate_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Its relative error is at most 2^-11: that of rounding to float16.
FASTRNN_DEVICE float approximate_tanh(float value) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// Warps. Every lane must take part.

template <class T>
FASTRNN_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0u, value, lane_mask);
}

// The value of a lane of this lane's run of `width`.
template <class T>
FASTRNN_DEVICE T shuffle_from(T value, int lane, int width = 32) {
  return __shfl_sync(~0u, value, lane, width);
}

FASTRNN_DEVICE bool in_any_lane(bool holds) { return __any_sync(~0u, holds); }

// A set of lanes is the bits of a word.
FASTRNN_DEVICE std::uint32_t lanes_where(bool holds) { return __ballot_sync(~0u, holds); }
FASTRNN_DEVICE int last_lane_of(std::uint32_t lanes) { return 31 - __clz(lanes); }

FASTRNN_DEVICE std::uint32_t warp_max(std::uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (int mask = 16; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
  return value;
#endif
}

}  // namespace fastrnn::cuda
