// Instructions in which the lanes of a warp read each other's values.
#include <algorithm>

#include "instructions/lanes.h"

namespace emulator {
namespace {

// Each lane names the members of its group in the last operand.
const Row& members_of(const Warp& warp, const Instruction& instruction) {
  return *warp.rows(instruction.operands[instruction.operand_count - 1]);
}

bool are_members_here(const Warp& warp, const Instruction& instruction, Mask lanes) {
  const Row& members = members_of(warp, instruction);
  Mask wanted = 0, themselves = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    wanted |= members[lane] & -(lanes >> lane & 1);
    themselves |= members[lane] & 1u << lane;
  }
  require((lanes & ~themselves) == 0, "a lane is not in its own member mask");
  return warp.has_gathered(wanted);
}

enum Shuffle { kUp, kDown, kButterfly, kIndex };

template <Shuffle kMode>
Flow shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!are_members_here(warp, instruction, lanes)) return Flow::stall;
  const Operand* const sources = instruction.operands + instruction.result_count;
  const Row &values = *warp.rows(sources[0]), &steps = *warp.rows(sources[1]),
            &bounds = *warp.rows(sources[2]);
  Row results, is_in_range;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int step = steps[lane] & 31, segment = bounds[lane] >> 8 & 31;
    const int first = lane & segment, limit = first | (bounds[lane] & 31 & ~segment);
    const int wanted = kMode == kUp          ? lane - step
                       : kMode == kDown      ? lane + step
                       : kMode == kButterfly ? lane ^ step
                                             : first | (step & ~segment);
    is_in_range[lane] = kMode == kUp ? wanted >= limit : wanted <= limit;
    const int from = is_in_range[lane] ? wanted : lane;
    results[lane] = values[from] | (lanes >> from & 1 ? 0 : kPoisonWord);
  }
  write(warp, instruction.operands[0], results, lanes);
  if (instruction.result_count == 2) write(warp, instruction.operands[1], is_in_range, lanes);
  return Flow::next;
}

enum Vote { kAll, kAny, kUniform, kBallot };

Flow vote(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!are_members_here(warp, instruction, lanes)) return Flow::stall;
  const Mask in_favour = true_lanes(warp, instruction.operands[1]);
  const Row& members = members_of(warp, instruction);
  const Row results = for_all_lanes([&](int lane) -> u32 {
    const Mask voters = members[lane] & lanes, ayes = voters & in_favour;
    if (instruction.variant == kBallot) return ayes;
    if (instruction.variant == kAny) return ayes != 0;
    return ayes == voters || (instruction.variant == kUniform && ayes == 0);
  });
  write(warp, instruction.operands[0], results, lanes);
  return Flow::next;
}

enum Reduction { kAdd, kMin, kMax, kAnd, kOr, kXor };

template <class T>
T combine(int reduction, T a, T b) {
  switch (reduction) {
    case kAdd:
      return a + b;
    case kMin:
      return std::min(a, b);
    case kMax:
      return std::max(a, b);
    case kAnd:
      return a & b;
    case kOr:
      return a | b;
    default:
      return a ^ b;
  }
}

template <class T>
Flow reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!are_members_here(warp, instruction, lanes)) return Flow::stall;
  const Lanes<T> values = read<T>(warp, instruction.operands[1]);
  const Row members = members_of(warp, instruction);
  while (lanes) {
    const int first = __builtin_ctz(lanes);
    const Mask group = members[first] & lanes;
    T total = values[first];
    for_each_lane(group & (group - 1),
                  [&](int lane) { total = combine(instruction.variant, total, values[lane]); });
    write(warp, instruction.operands[0], for_all_lanes([&](int) { return total; }), group);
    lanes &= ~group;
  }
  return Flow::next;
}

Flow active_mask(Warp& warp, const Instruction& instruction, Mask lanes) {
  write(warp, instruction.operands[0], for_all_lanes([&](int) { return lanes; }), lanes);
  return Flow::next;
}

}  // namespace

Execute decode_warp(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("activemask") && opcode.take("b32")) return active_mask;
  if (opcode.is("shfl") && opcode.take("sync") && opcode.take("b32")) {
    if (opcode.take("up")) return shuffle<kUp>;
    if (opcode.take("down")) return shuffle<kDown>;
    if (opcode.take("bfly")) return shuffle<kButterfly>;
    if (opcode.take("idx")) return shuffle<kIndex>;
  }
  if (opcode.is("vote") && opcode.take("sync")) {
    instruction.variant = opcode.take_one_of({"all", "any", "uni", "ballot"});
    opcode.take_type();
    return vote;
  }
  if (opcode.is("redux") && opcode.take("sync")) {
    instruction.variant = opcode.take_one_of({"add", "min", "max", "and", "or", "xor"});
    return by_type(TypeList<u32, s32>{}, opcode.take_type(),
                   [](auto value) -> Execute { return reduce<decltype(value)>; });
  }
  return nullptr;
}

}  // namespace emulator
