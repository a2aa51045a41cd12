// Instructions that add several products of narrow numbers to each 32-bit lane.
//
// They are written in assembly, so that one build serves processors with and without them. The
// portable forms give the same sums, and stand in where a build emulates its vectors.
#pragma once

#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

using Word = std::uint32_t;
using Words = Vec<Word>;

#if defined(__x86_64__) && !FASTRNN_EMULATED
#define FASTRNN_X86_VECTORS
#endif

// The signed field of kBits that starts at bit `first` of each lane.
template <int kBits>
FASTRNN_INLINE Words signed_field(Words words, int first) {
  const auto at_top = reinterpret_cast<Vec<std::int32_t>>(words << (32 - kBits - first));
  return reinterpret_cast<Words>(at_top >> (32 - kBits));
}

// Two products of signed 16-bit integers.
FASTRNN_INLINE Words add_int16_products(Words sums, Words a, Words b) {
#if defined(FASTRNN_X86_VECTORS) && defined(__AVX2__)
  Words products;  // Left to itself, GCC makes many at once and runs out of registers.
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
#elif defined(FASTRNN_X86_VECTORS)
  asm("pmaddwd %2, %1; paddd %1, %0" : "+x"(sums), "+x"(a) : "x"(b));
#else
  for (const int first : {0, 16}) sums += signed_field<16>(a, first) * signed_field<16>(b, first);
#endif
  return sums;
}

// What each byte of b has added to it. On x86, one side of a byte product has to be unsigned.
#ifdef __aarch64__
constexpr int kByteOffset = 0;
#else
constexpr int kByteOffset = 128;
#endif

// Four products of 8-bit integers. It needs `has_byte_products`.
FASTRNN_INLINE Words add_int8_products(Words sums, Words a, Words b) {
#if defined(FASTRNN_X86_VECTORS) && defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
#elif defined(FASTRNN_X86_VECTORS) && defined(__AVX2__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(b), "x"(a));
#elif defined(__aarch64__)
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#else
  for (const int first : {0, 8, 16, 24}) sums += signed_field<8>(a, first) * (b >> first & 0xff);
#endif
  return sums;
}

// Two products of bfloat16 numbers, the upper first. It needs `has_bfloat16_products`.
FASTRNN_INLINE Vec<float> add_bfloat16_products(Vec<float> sums, Words a, Words b) {
#if defined(FASTRNN_X86_VECTORS) && defined(__AVX512F__)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  const auto value = [](Words bits) { return reinterpret_cast<Vec<float>>(bits); };
  sums += value(a & 0xffff0000) * value(b & 0xffff0000);
  sums += value(a << 16) * value(b << 16);
#endif
  return sums;
}

#undef FASTRNN_X86_VECTORS

}  // namespace fastrnn::FASTRNN_ISA
