// The instruction sets that the kernels are compiled for, and what this processor offers.
#pragma once

#include <vector>

#include "core/views.h"

namespace fastrnn {

// Narrowest first. Baseline is SSE2 on x86-64 and NEON on Arm.
enum class Isa { baseline, avx2, avx512 };

constexpr Index kCacheLine = 64, kPageBytes = 4096;

constexpr int vector_bytes(Isa isa) { return 16 << static_cast<int>(isa); }

constexpr int vector_registers([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  return isa == Isa::avx512 ? 32 : 16;
#else
  return 32;
#endif
}

// The instruction sets that this processor can run, narrowest first.
std::vector<Isa> supported_isas();

// Whether this processor sums four products of bytes in one instruction, on vectors of that set.
bool has_byte_products(Isa isa);

// The same for two products of bfloat16, at twice the rate of float32.
bool has_bfloat16_products(Isa isa);

// The size of one core's second-level cache.
Index l2_cache_bytes();

}  // namespace fastrnn
