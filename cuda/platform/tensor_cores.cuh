// The tensor cores' instructions. Every lane of a warp must take part.
#pragma once

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

// A float32 of which the tensor cores read the sign, the exponent and ten bits of the fraction.
struct TensorFloat;

// sm_75 multiplies only float16.
template <class Term>
constexpr bool kTensorCoresTake = std::is_same_v<Term, Half> || kArchitecture >= 80;

// sums[16, 8] += a[16, 8 words] * b[8 words, 8], where a word is one TensorFloat or two adjacent
// terms of a half type. For g = lane / 4 and c = lane % 4, a lane holds
//   a: [g, c], [g + 8, c], [g, c + 4], [g + 8, c + 4]
//   b: [c, g], [c + 4, g]
//   sums: [g, 2c], [g, 2c + 1], [g + 8, 2c], [g + 8, 2c + 1]
// The sums are truncated, not rounded, so along a chain of calls their errors add up.
template <class Term>
FASTRNN_DEVICE void multiply_tile(float (&sums)[4], const std::uint32_t (&a)[4],
                                  const std::uint32_t (&b)[2]) {
  static_assert(kTensorCoresTake<Term>);
#define FASTRNN_MMA(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<Term, TensorFloat>) {
    FASTRNN_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<Term, BFloat16>) {
    FASTRNN_MMA("m16n8k16", "bf16");
  } else if constexpr (kArchitecture >= 80) {
    FASTRNN_MMA("m16n8k16", "f16");
  } else {
    FASTRNN_UNROLL
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  }
#undef FASTRNN_MMA
}

// Reads four 8 x 8 matrices of a half type from shared memory. Lane 8i + r points to row r of
// matrix i, and each lane gets in words[i] the terms [g, 2c] and [g, 2c + 1] of that matrix or of
// its transpose.
template <bool kTransposed>
FASTRNN_DEVICE void load_matrices(std::uint32_t (&words)[4], const void* row) {
#define FASTRNN_LDMATRIX(option)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])             \
               : "r"(shared_address(row))                                                   \
               : "memory")
  if constexpr (kTransposed) {
    FASTRNN_LDMATRIX(".trans");
  } else {
    FASTRNN_LDMATRIX("");
  }
#undef FASTRNN_LDMATRIX
}

// A word of two adjacent bfloat16 terms, each rounded to the nearest. From sm_80 on.
FASTRNN_DEVICE std::uint32_t bfloat16_pair(float first, float second) {
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}

}  // namespace fastrnn::cuda
