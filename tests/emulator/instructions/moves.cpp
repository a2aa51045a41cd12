// Instructions that copy, compare and select values of any type.
#include "instructions/lanes.h"
#include "machine/addresses.h"

namespace emulator {
namespace {

template <class T>
T copy(T a) {
  return a;
}
template <class T>
T select(T a, T b, Flag first) {
  return first ? a : b;
}

// mov with a vector on one side: `variant` has the bits of each part.
Flow pack(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int bits = instruction.variant;
  Lanes<u64> whole{};
  for (int i = instruction.operand_count - 1; i > 0; --i) {
    const Row part = read<u32>(warp, instruction.operands[i]);
    for (int lane = 0; lane < kWarpSize; ++lane)
      whole[lane] = whole[lane] << bits | (part[lane] & ~0u >> (32 - bits));
  }
  write(warp, instruction.operands[0], whole, lanes);
  return Flow::next;
}

Flow unpack(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand source = instruction.operands[instruction.result_count];
  const Row* const rows = warp.rows(source);
  for (int i = 0; i < instruction.result_count; ++i) {
    const int bit = i * instruction.variant;
    const Row part = for_all_lanes([&](int lane) { return rows[bit / 32][lane] >> bit % 32; });
    write(warp, instruction.operands[i], part, lanes);
  }
  return Flow::next;
}

Execute decode_move(Opcode& opcode, Instruction& instruction) {
  const int bytes = bytes_of(opcode.take_type()), parts = instruction.operand_count - 1;
  if (parts == 1) return bytes == 8 ? lanewise<copy<u64>> : lanewise<copy<u32>>;
  instruction.variant = 8 * bytes / parts;
  return instruction.result_count == 1 ? pack : unpack;
}

// A comparison's `variant` has the outcomes that make it true, and how it joins another predicate.
enum Comparison {
  kLess = 1,
  kEqual = 2,
  kMore = 4,
  kUnordered = 8,
  kAnd = 16,
  kOr = 32,
  kXor = 64
};

template <class T>
[[gnu::flatten]] Flow compare(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand* const sources = instruction.operands + instruction.result_count;
  const Lanes<T> a = flushed(instruction, read<T>(warp, sources[0])),
                 b = flushed(instruction, read<T>(warp, sources[1]));
  const u32 wanted = instruction.variant;
  const Row holds = for_all_lanes([&](int lane) -> u32 {
    const T x = a[lane], y = b[lane];
    return (wanted & (x < y ? kLess : x == y ? kEqual : x > y ? kMore : kUnordered)) != 0;
  });
  const Lanes<Flag> other = wanted >= kAnd ? read<Flag>(warp, sources[2]) : Lanes<Flag>{};
  for (int is_opposite = 0; is_opposite < instruction.result_count; ++is_opposite) {
    const Row joined = for_all_lanes([&](int lane) {
      const u32 own = holds[lane] ^ is_opposite;
      return wanted & kAnd  ? own & other[lane]
             : wanted & kOr ? own | other[lane]
                            : own ^ other[lane];
    });
    write(warp, instruction.operands[is_opposite], joined, lanes);
  }
  return Flow::next;
}

Execute decode_comparison(Opcode& opcode, Instruction& instruction) {
  // Each name's position is its set of outcomes.
  int outcomes = opcode.take_one_of({"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                                     "equ", "leu", "gtu", "neu", "geu"});
  if (outcomes < 0) outcomes = opcode.take_one_of({"", "lo", "", "ls", "hi", "", "hs"});
  require(outcomes > 0, "unknown comparison");
  const int join = opcode.take_one_of({"and", "or", "xor"});
  instruction.variant = outcomes | (join < 0 ? 0 : kAnd << join);
  instruction.flushes = opcode.take("ftz");
  return by_type(TypeList<u16, s16, u32, s32, u64, s64, float, double>{}, opcode.take_type(),
                 [](auto value) -> Execute { return compare<decltype(value)>; });
}

template <Space kSpace>
u64 make_generic(u32 address) {
  return to_generic(kSpace, address);
}
u64 make_specific(u32 address) { return address; }

Execute decode_address_conversion(Opcode& opcode) {
  const Space space = opcode.take_space();
  const bool is_from_generic = opcode.take("to");
  opcode.take("u64");
  if (space == Space::global) return lanewise<copy<u64>>;
  if (is_from_generic) return lanewise<make_specific>;
  if (space == Space::shared) return lanewise<make_generic<Space::shared>>;
  return space == Space::local ? lanewise<make_generic<Space::local>>
                               : lanewise<make_generic<Space::param>>;
}

u64 generic_on_peer(u32 address, u32 rank) {
  return to_generic(Space::shared, on_peer(address, rank));
}

}  // namespace

Execute decode_moves(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("mov")) return decode_move(opcode, instruction);
  if (opcode.is("setp")) return decode_comparison(opcode, instruction);
  if (opcode.is("cvta")) return decode_address_conversion(opcode);
  if (opcode.is("selp"))
    return bytes_of(opcode.take_type()) == 8 ? lanewise<select<u64>> : lanewise<select<u32>>;
  if (opcode.is("mapa")) {
    opcode.take_type();
    return opcode.take_space() == Space::shared ? lanewise<on_peer> : lanewise<generic_on_peer>;
  }
  return nullptr;
}

}  // namespace emulator
