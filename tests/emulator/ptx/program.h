// A kernel in the form that runs: each instruction is a function and its operands.
#pragma once

#include <array>

#include "ptx/parser.h"

namespace emulator {

constexpr int kWarpSize = 32;

using Mask = u32;  // One bit for each lane.
constexpr Mask kAllLanes = ~0u;

template <class T>
struct alignas(64) Lanes : std::array<T, kWarpSize> {};

// A register of a whole warp. A 64-bit one takes two rows, with the low words first.
using Row = Lanes<u32>;

struct Operand {
  u32 row : 29, is_constant : 1, is_wide : 1, is_negated : 1;
};

// The untyped .b32 counts as .u32, and so on.
enum class Type : u8 {
  u8,
  s8,
  u16,
  s16,
  u32,
  s32,
  u64,
  s64,
  f16,
  bf16,
  f16x2,
  bf16x2,
  tf32,
  f32,
  f64,
  pred
};
enum class Space : u8 { generic, global, shared, local, param };

// What becomes of the lanes that ran an instruction.
enum class Flow {
  next,
  jump,   // To the instruction's `target`.
  stall,  // They try again later.
  exit,
};

struct Warp;
struct Instruction;
using Execute = Flow (*)(Warp&, const Instruction&, Mask lanes);

struct Instruction {
  static constexpr int kMostOperands = 14;

  Execute execute;
  Execute wrapped;  // What `execute` calls, if it only sets the rounding mode.
  Operand guard;    // A constant if there is none.
  Operand operands[kMostOperands];
  u8 operand_count, result_count;  // The results come first.
  s32 offsets[2];                  // Of the first and second address.
  s32 target = -1;
  s32 variant;  // Each kind of instruction gives this its own meaning.
  s32 rounding;
  Type type, source_type;
  Space space;
  bool flushes, saturates;                   // .ftz and .sat
  bool skips_l1, acquires, releases, polls;  // Of an access to memory.
};

struct SpecialRegister {
  using Value = u32 (*)(const Warp&, int lane);

  u32 row;
  Value value;
};

struct Program {
  Requirements requirements;
  std::vector<Instruction> code;
  std::vector<std::string> texts;  // Of each instruction, for messages.
  std::vector<Row> constants;
  std::vector<SpecialRegister> specials;
  int rows;  // Of registers.
};

}  // namespace emulator
