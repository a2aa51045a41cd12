// Arithmetic on 32-bit words that passes a carry from one instruction to the next.
#include "instructions/lanes.h"

namespace emulator {
namespace {

// The `variant` says which ways the carry goes.
enum Carry { kTakes = 1, kGives = 2 };

// Bit 32 of each result is the carry, or the borrow.
u64 add(u32 a, u32 b, u32, u32 carry) { return u64{a} + b + carry; }
u64 subtract(u32 a, u32 b, u32, u32 borrow) { return u64{a} - b - borrow; }

template <class Word, int kShift>
u64 multiply_add(u32 a, u32 b, u32 c, u32 carry) {
  return add(s64{Word(a)} * Word(b) >> kShift, c, 0, carry);
}

template <u64 (*kFunction)(u32, u32, u32, u32)>
Flow with_carry(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Row &a = *warp.rows(instruction.operands[1]), &b = *warp.rows(instruction.operands[2]),
            &last = *warp.rows(instruction.operands[instruction.operand_count - 1]);
  const u32 taken = instruction.variant & kTakes;
  const Lanes<u64> sums = for_all_lanes([&](int lane) {
    return kFunction(a[lane], b[lane], last[lane], warp.carries[lane] & taken);
  });
  write(warp, instruction.operands[0], sums, lanes);
  if (instruction.variant & kGives)
    write_row(warp.carries, lanes, [&](int lane) -> u32 { return sums[lane] >> 32; });
  return Flow::next;
}

}  // namespace

Execute decode_carries(Opcode& opcode, Instruction& instruction) {
  const bool takes = opcode.is("addc") || opcode.is("subc") || opcode.is("madc");
  instruction.variant = (takes ? kTakes : 0) | (opcode.take("cc") ? kGives : 0);
  if (!instruction.variant) return nullptr;
  const Type type = opcode.take_type();
  require(type == Type::u32 || type == Type::s32, "unknown type for this instruction");
  if (opcode.is("add") || opcode.is("addc")) return with_carry<add>;
  if (opcode.is("sub") || opcode.is("subc")) return with_carry<subtract>;
  if (opcode.take_one_of({"lo", "hi"}) == 0) return with_carry<multiply_add<u32, 0>>;
  return is_signed(type) ? with_carry<multiply_add<s32, 32>> : with_carry<multiply_add<u32, 32>>;
}

}  // namespace emulator
