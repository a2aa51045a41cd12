// mma and ldmatrix. In every fragment, the four lanes of a quad share a row (of b, a column), and
// each holds one of every four words along it.
#include <algorithm>

#include "instructions/lanes.h"
#include "machine/addresses.h"

namespace emulator {
namespace {

constexpr int kRows = 16, kColumns = 8, kQuad = 4, kQuads = kWarpSize / kQuad;

bool is_whole_warp_here(const Warp& warp, Mask lanes) {
  if (!warp.has_gathered()) return false;
  require(lanes == kAllLanes, "only some lanes run an instruction that needs all");
  return true;
}

// How the terms are packed in a word.
template <class Format>
struct Pairs {
  static constexpr int kTerms = 2;
  static float term(u32 word, int index) { return Format::widen(word >> 16 * index); }
};

struct TensorFloats {
  static constexpr int kTerms = 1;
  static float term(u32 word, int) { return bit_cast<float>(word & kTensorFloatBits); }
};

// Calls `put(k, quad, value)` for each term of a register, which is the `part`th along k.
template <class Packing, class Put>
void spread(const Row& words, int part, Put put) {
  for (int index = 0; index < Packing::kTerms; ++index) {
    const auto terms = for_all_lanes([&](int lane) { return Packing::term(words[lane], index); });
    for (int member = 0; member < kQuad; ++member) {
      for (int quad = 0; quad < kQuads; ++quad)
        put((part * kQuad + member) * Packing::kTerms + index, quad, terms[quad * kQuad + member]);
    }
  }
}

float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

float truncate_to_float(s32 value) {
  const float nearest = value;
  return bit_cast<float>(bit_cast<u32>(nearest) - (std::abs(s32(nearest)) > std::abs(value)));
}

// Adds a * b to one column of sums, as the hardware does: the products are exact, but each term is
// cut to `kept_bits` below the first bit of the largest, and the total is cut to a float32.
template <int kDepth>
void accumulate(float (&sums)[kRows], const float (&a)[kDepth][kRows], const float (&b)[kDepth],
                int kept_bits) {
#pragma GCC unroll 1  // Else it is unrolled before it can be vectorised.
  for (int row = 0; row < kRows; ++row) {
    float plain = sums[row], largest = std::fabs(plain);
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) {
      plain += a[k][row] * b[k];
      largest = std::max(largest, std::fabs(a[k][row] * b[k]));
    }
    // In two factors, since one could be beyond the range of a float.
    const int shift = kept_bits - ((bit_cast<s32>(largest) >> 23) - 127);
    const int first = shift / 2, second = shift - first;
    const auto cut = [&](float term) {
      return s32(term * power_of_two(first) * power_of_two(second));
    };
    s32 total = cut(sums[row]);
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) total += cut(a[k][row] * b[k]);
    const float truncated = truncate_to_float(total) * power_of_two(-first) * power_of_two(-second);
    sums[row] = std::isfinite(plain) ? truncated : plain;
  }
}

// `kParts` is the number of registers in a fragment of b.
template <class Packing, int kParts>
Flow multiply_tile(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!is_whole_warp_here(warp, lanes)) return Flow::stall;
  constexpr int kDepth = kParts * kQuad * Packing::kTerms, kSums = 4;
  const Operand *const of_d = instruction.operands, *const of_a = of_d + kSums,
                       *const of_b = of_a + 2 * kParts, *const of_c = of_b + kParts;
  alignas(64) float a[kDepth][kRows], b[kColumns][kDepth], sums[kColumns][kRows];
  for (int part = 0; part < kParts; ++part) {
    for (int half = 0; half < 2; ++half) {
      spread<Packing>(*warp.rows(of_a[2 * part + half]), part,
                      [&](int k, int quad, float term) { a[k][half * kQuads + quad] = term; });
    }
    spread<Packing>(*warp.rows(of_b[part]), part,
                    [&](int k, int quad, float term) { b[quad][k] = term; });
  }
  const auto sum = [&](int i, int lane) -> float& {
    return sums[lane % kQuad * 2 + i % 2][i / 2 * kQuads + lane / kQuad];
  };
  for (int i = 0; i < kSums; ++i) {
    const Lanes<float> given = read<float>(warp, of_c[i]);
#pragma GCC unroll 32
    for (int lane = 0; lane < kWarpSize; ++lane) sum(i, lane) = given[lane];
  }
  for (int column = 0; column < kColumns; ++column)
    accumulate(sums[column], a, b[column], warp.block.grid.device.tensor_sum_bits);
  for (int i = 0; i < kSums; ++i) {
    Lanes<float> results;
#pragma GCC unroll 32
    for (int lane = 0; lane < kWarpSize; ++lane) results[lane] = sum(i, lane);
    write(warp, of_d[i], results, lanes);
  }
  return Flow::next;
}

Execute decode_multiply(Opcode& opcode) {
  opcode.take("row");
  opcode.take("col");
  const Type d = opcode.take_type(), a = opcode.take_type(), b = opcode.take_type(),
             c = opcode.take_type();
  require(d == Type::f32 && c == d && a == b, "unknown types for mma");
  if (opcode.take("m16n8k8")) {
    if (a == Type::tf32) return multiply_tile<TensorFloats, 2>;
    if (a == Type::f16) return multiply_tile<Pairs<Float16>, 1>;
    if (a == Type::bf16) return multiply_tile<Pairs<BFloat16>, 1>;
  } else if (opcode.take("m16n8k16")) {
    if (a == Type::f16) return multiply_tile<Pairs<Float16>, 2>;
    if (a == Type::bf16) return multiply_tile<Pairs<BFloat16>, 2>;
  } else if (opcode.take("m16n8k4") && a == Type::tf32) {
    return multiply_tile<TensorFloats, 1>;
  }
  throw Fault("unknown shape for mma");
}

// Each result is a matrix of 8 by 8 halves, and eight lanes give the addresses of its rows.
template <bool kTransposes>
Flow load_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!is_whole_warp_here(warp, lanes)) return Flow::stall;
  const Lanes<u64> addresses = read_addresses(warp, instruction, instruction.result_count);
  for (int index = 0; index < instruction.result_count; ++index) {
    u16 matrix[kQuads][kQuads];
    for (int row = 0; row < kQuads; ++row) {
      const u64 address = addresses[index * kQuads + row];
      require_aligned(address, sizeof matrix[row]);
      std::memcpy(matrix[row], warp.block.shared_at(address, sizeof matrix[row]),
                  sizeof matrix[row]);
    }
    const auto at = [&](int row, int column) -> u32 {
      return kTransposes ? matrix[column][row] : matrix[row][column];
    };
    const Row words = for_all_lanes([&](int lane) {
      const int row = lane / kQuad, column = lane % kQuad * 2;
      return at(row, column) | at(row, column + 1) << 16;
    });
    write(warp, instruction.operands[index], words, lanes);
  }
  return Flow::next;
}

}  // namespace

Execute decode_tensor_cores(Opcode& opcode, Instruction&) {
  if (!opcode.is("mma") && !opcode.is("ldmatrix")) return nullptr;
  opcode.take("sync");
  opcode.take("aligned");
  if (opcode.is("mma")) return decode_multiply(opcode);
  opcode.take("m8n8");
  opcode.take("b16");
  opcode.take_one_of({"x1", "x2", "x4"});
  opcode.take_space();
  return opcode.take("trans") ? load_matrices<true> : load_matrices<false>;
}

}  // namespace emulator
