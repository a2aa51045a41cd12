// Loads, stores, atomics and fences.
#include <algorithm>

#include "instructions/lanes.h"
#include "machine/addresses.h"

namespace emulator {
namespace {

Space space_at(const Instruction& instruction, u64 address) {
  return instruction.space == Space::generic ? space_of(address) : instruction.space;
}

const char* find_source(Warp& warp, const Instruction& instruction, int lane, u64 address,
                        int bytes) {
  require_aligned(address, bytes);
  const Space space = space_at(instruction, address);
  return space == Space::global ? warp.block.global.load(address, bytes, instruction.skips_l1)
                                : locate(warp, lane, space, address, bytes);
}

template <bool kIsAtomic, class T, int kCount>
void store_values(Warp& warp, const Instruction& instruction, int lane, u64 address,
                  const T (&from)[kCount]) {
  const int bytes = sizeof from;
  require_aligned(address, bytes);
  const Space space = space_at(instruction, address);
  if (space == Space::global) {
    GlobalMemory& global = warp.block.global;
    return kIsAtomic ? global.store_at_once(address, from, bytes)
                     : global.store(address, from, bytes, sizeof(T));
  }
  require(space != Space::param, "a kernel writes to its parameters");
  char* const to = locate(warp, lane, space, address, bytes);
  warp.block.grid.progress += std::memcmp(to, from, bytes) != 0;
  std::memcpy(to, from, bytes);
}

void finish_reading(Warp& warp, const Instruction& instruction) {
  if (instruction.acquires) warp.block.global.acquire();
  warp.has_polled |= instruction.polls;
}

bool is_uniform(const Lanes<u64>& addresses) {
  u64 differences = 0;
  for (const u64 address : addresses) differences |= address ^ addresses[0];
  return differences == 0;
}

template <class T, int kCount>
Flow load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes<u64> addresses = read_addresses(warp, instruction, kCount);
  const bool is_broadcast =
      is_uniform(addresses) && space_at(instruction, addresses[0]) != Space::local;
  Lanes<T> values[kCount] = {};
  for_each_lane(is_broadcast ? 1 : lanes, [&](int lane) {
    const char* from = find_source(warp, instruction, lane, addresses[lane], sizeof(T[kCount]));
    for (int i = 0; i < kCount; ++i) std::memcpy(&values[i][lane], from + i * sizeof(T), sizeof(T));
  });
  for (int i = 0; i < kCount; ++i) {
    if (is_broadcast) values[i].fill(T{values[i][0]});
    write(warp, instruction.operands[i], values[i], lanes);
  }
  finish_reading(warp, instruction);
  return Flow::next;
}

template <class T, int kCount>
Flow store(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.releases) warp.block.global.release();
  const Lanes<u64> addresses = read_addresses(warp, instruction, 0);
  Lanes<T> values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = read<T>(warp, instruction.operands[1 + i]);
  for_each_lane(lanes, [&](int lane) {
    T pack[kCount];
    for (int i = 0; i < kCount; ++i) pack[i] = values[i][lane];
    store_values<false>(warp, instruction, lane, addresses[lane], pack);
  });
  return Flow::next;
}

Execute decode_access(Opcode& opcode, Instruction& instruction) {
  const bool is_load = !opcode.is("st");
  instruction.space = opcode.take_space();
  take_ordering(opcode, instruction, Order::weak, Scope::beyond_block);
  instruction.skips_l1 |= opcode.take_one_of({"cg", "cv"}) >= 0;
  // None of these promises fresh data.
  while (
      opcode.take_one_of({"nc", "ca", "cs", "lu", "wb", "wt", "L1::no_allocate", "L1::evict_first",
                          "L1::evict_last", "L2::64B", "L2::128B", "L2::256B"}) >= 0)
    continue;

  const int count = opcode.take_vector();
  const Type type = opcode.take_type();
  require(instruction.operand_count == count + 1 && count * bytes_of(type) <= 16, "unknown vector");
  const auto choose = [&](auto value) -> Execute {
    using T = decltype(value);
    using Bits = std::make_unsigned_t<T>;
    if (is_load) return count == 1 ? load<T, 1> : count == 2 ? load<T, 2> : load<T, 4>;
    return count == 1 ? store<Bits, 1> : count == 2 ? store<Bits, 2> : store<Bits, 4>;
  };
  if (bytes_of(type) == 8) return choose(u64{});
  return by_type(TypeList<u8, s8, u16, s16, u32, s32>{}, type == Type::f32 ? Type::u32 : type,
                 choose);
}

// An atomic's `variant`.
enum Update {
  kAdd,
  kExchange,
  kCompareAndSwap,
  kMin,
  kMax,
  kIncrement,
  kDecrement,
  kAnd,
  kOr,
  kXor
};

template <class T>
T updated(int update, T old, T value, T replacement) {
  if constexpr (std::is_integral_v<T>) {
    if (update == kAnd) return old & value;
    if (update == kOr) return old | value;
    if (update == kXor) return old ^ value;
  }
  switch (update) {
    case kAdd:
      return old + value;
    case kCompareAndSwap:
      return old == value ? replacement : old;
    case kMin:
      return std::min(old, value);
    case kMax:
      return std::max(old, value);
    case kIncrement:
      return old >= value ? 0 : old + 1;
    case kDecrement:
      return old == 0 || old > value ? value : old - 1;
    default:
      return value;
  }
}

// atom, and red, which has no result.
template <class T>
Flow atomic(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.releases) warp.block.global.release();
  const Lanes<u64> addresses = read_addresses(warp, instruction, instruction.result_count);
  const Lanes<T> values = read<T>(warp, instruction.operands[instruction.result_count + 1]),
                 replacements = read<T>(warp, instruction.operands[instruction.operand_count - 1]);
  Lanes<T> old{};
  for_each_lane(lanes, [&](int lane) {
    const u64 address = addresses[lane];
    std::memcpy(&old[lane], find_source(warp, instruction, lane, address, sizeof(T)), sizeof(T));
    const T value = updated(instruction.variant, old[lane], values[lane], replacements[lane]);
    if (value != old[lane]) store_values<true, T, 1>(warp, instruction, lane, address, {value});
  });
  if (instruction.result_count) write(warp, instruction.operands[0], old, lanes);
  finish_reading(warp, instruction);
  return Flow::next;
}

Execute decode_atomic(Opcode& opcode, Instruction& instruction) {
  instruction.space = opcode.take_space();
  take_ordering(opcode, instruction, Order::relaxed, Scope::beyond_block);
  instruction.skips_l1 = true;
  instruction.variant =
      opcode.take_one_of({"add", "exch", "cas", "min", "max", "inc", "dec", "and", "or", "xor"});
  return by_type(TypeList<u32, s32, u64, s64, float, double>{}, opcode.take_type(),
                 [](auto value) -> Execute { return atomic<decltype(value)>; });
}

Flow fence(Warp& warp, const Instruction& instruction, Mask) {
  if (instruction.releases) warp.block.global.release();
  if (instruction.acquires) warp.block.global.acquire();
  return Flow::next;
}

Flow do_nothing(Warp&, const Instruction&, Mask) { return Flow::next; }

}  // namespace

Execute decode_memory(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("ld") || opcode.is("ldu") || opcode.is("st"))
    return decode_access(opcode, instruction);
  if (opcode.is("atom") || opcode.is("red")) return decode_atomic(opcode, instruction);
  const bool is_fence = opcode.is("fence") || opcode.is("membar");
  const bool spares_global_memory =
      is_fence && opcode.take_one_of({"mbarrier_init", "proxy", "sync_restrict::shared::cta",
                                      "sync_restrict::shared::cluster"}) >= 0;
  if (spares_global_memory || opcode.is("prefetch") || opcode.is("prefetchu")) {
    opcode.take_all();
    return do_nothing;
  }
  if (!is_fence) return nullptr;
  take_ordering(opcode, instruction, Order::both, Scope::beyond_block);
  return fence;
}

}  // namespace emulator
