// The number format of a call's products: what the user asks for, and what the processor gives.
#pragma once

#include "runtime/isa.h"

namespace fastrnn {

enum class Precision { exact, bfloat16, int8 };

// `widened_int8` gives the sums of `int8` with instructions for 16 bits.
enum class Format { exact, bfloat16, int8, widened_int8 };

// With more terms than this, a sum of int8 products could overflow.
constexpr Index kDeepestInt8 = 1 << 17;

// In one 32-bit word of packed weights.
constexpr Index terms_of(Format format) {
  return format == Format::exact ? 1 : format == Format::bfloat16 ? 2 : 4;
}

// The rate of multiply-adds, over that of float32.
constexpr double rate_of(Format format) {
  return format == Format::widened_int8 ? 1.8 : terms_of(format);
}

// Whether some processor has the format's instructions for vectors of this set.
constexpr bool may_have(Isa isa, Format format) {
#ifdef __x86_64__
  if (format == Format::int8) return isa != Isa::baseline;
#endif
  return format != Format::bfloat16 || isa == Isa::avx512;
}

// Without its instructions, bfloat16 would only lose accuracy.
inline Format choose_format(Precision precision, Isa isa) {
  if (precision == Precision::int8)
    return has_byte_products(isa) ? Format::int8 : Format::widened_int8;
  const bool narrows = precision == Precision::bfloat16 && has_bfloat16_products(isa);
  return narrows ? Format::bfloat16 : Format::exact;
}

// A small matrix stays exact, since rounding each row would cost what the product gains. The rule
// ignores the processor, so that int8 rounds the same matrices everywhere.
constexpr Format format_for(Format wanted, Index depth, Index columns) {
  // Each row costs what some columns gain, each column what some terms gain, and a little more.
  constexpr Index kFreeDepth = 16, kFreeColumns = 64, kFewestWeights = 3000;
  const bool repays = depth > kFreeDepth && depth <= kDeepestInt8 &&
                      (depth - kFreeDepth) * (columns - kFreeColumns) >= kFewestWeights;
  return repays ? wanted : Format::exact;
}

}  // namespace fastrnn
