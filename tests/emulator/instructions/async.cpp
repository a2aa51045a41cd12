// Copies that finish later, and the mbarriers that tell when.
#include <algorithm>

#include "instructions/lanes.h"
#include "machine/mbarrier.h"

namespace emulator {
namespace {

// st.async [to], words, [mbarrier]. The scheduler delivers it.
Flow store_on_peer(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int count = instruction.operand_count - 2, rows = bytes_of(instruction.type) / 4;
  const Lanes<u64> addresses = read_addresses(warp, instruction, 0),
                   barriers = read_addresses(warp, instruction, count + 1, 1);
  for_each_lane(lanes, [&](int lane) {
    PeerStore store{&owner_of(warp.block, addresses[lane]),
                    within_block(addresses[lane]),
                    within_block(barriers[lane]),
                    4 * count * rows,
                    {}};
    require(store.to == &owner_of(warp.block, barriers[lane]),
            "the data and the mbarrier are in different blocks");
    require_aligned(store.address, store.bytes);
    for (int i = 0; i < count * rows; ++i)
      store.words[i] = warp.rows(instruction.operands[1 + i / rows])[i % rows][lane];
    warp.block.grid.peer_stores.push_back(store);
  });
  return Flow::next;
}

// cp.async [to], [from], bytes, and perhaps how many to read. The target may change at any time
// until the wait, so it is poisoned now and written then.
Flow start_copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes<u64> targets = read_addresses(warp, instruction, 0),
                   sources = read_addresses(warp, instruction, 1, 1);
  const u32 bytes = read_uniform(warp, instruction.operands[2], lanes);
  const Row read_bytes = read<u32>(warp, instruction.operands[instruction.operand_count - 1]);
  for_each_lane(lanes, [&](int lane) {
    require(bytes <= sizeof(AsyncCopy::data) && read_bytes[lane] <= bytes, "a copy is too large");
    require_aligned(targets[lane], bytes);
    AsyncCopy copy{warp.block.shared_at(targets[lane], bytes),
                   lane,
                   static_cast<int>(bytes),
                   warp.committed_groups[lane],
                   {}};
    if (const int size = read_bytes[lane]) {
      require_aligned(sources[lane], bytes);
      std::memcpy(copy.data, warp.block.global.load(sources[lane], size, instruction.skips_l1),
                  size);
    }
    std::memset(copy.to, kPoisonByte, bytes);
    warp.copies.push_back(copy);
  });
  return Flow::next;
}

Flow commit_copies(Warp& warp, const Instruction&, Mask lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
  return Flow::next;
}

void finish_copies(Warp& warp, Mask lanes, u32 unfinished_groups) {
  const auto finish = [&](const AsyncCopy& copy) {
    const bool is_due = (lanes >> copy.lane & 1) &&
                        copy.group + unfinished_groups < warp.committed_groups[copy.lane];
    if (is_due) std::memcpy(copy.to, copy.data, copy.bytes);
    warp.block.grid.progress += is_due;
    return is_due;
  };
  warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(), finish),
                    warp.copies.end());
}

Flow await_copy_groups(Warp& warp, const Instruction& instruction, Mask lanes) {
  finish_copies(warp, lanes, read_uniform(warp, instruction.operands[0], lanes));
  return Flow::next;
}

Flow await_all_copies(Warp& warp, const Instruction& instruction, Mask lanes) {
  commit_copies(warp, instruction, lanes);
  finish_copies(warp, lanes, 0);
  return Flow::next;
}

Execute decode_copy(Opcode& opcode, Instruction& instruction) {
  instruction.result_count = 0;
  if (opcode.take("commit_group")) return commit_copies;
  if (opcode.take("wait_group")) return await_copy_groups;
  if (opcode.take("wait_all")) return await_all_copies;
  instruction.skips_l1 = opcode.take_one_of({"cg", "ca"}) == 0;
  opcode.take_one_of({"shared", "shared::cta"});
  opcode.take("global");
  opcode.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
  return start_copy;
}

// Calls `body` with each lane's mbarrier and last operand, or 1 if the address comes last.
template <class Body>
void for_each_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes, Body body) {
  const int address = instruction.result_count;
  const Lanes<u64> addresses = read_addresses(warp, instruction, address);
  const Row* const values = address + 1 < instruction.operand_count
                                ? warp.rows(instruction.operands[address + 1])
                                : nullptr;
  for_each_lane(lanes, [&](int lane) {
    body(Mbarrier(warp.block, addresses[lane]), values ? (*values)[lane] : 1, lane);
  });
}

Flow initialise(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_mbarrier(warp, instruction, lanes,
                    [](Mbarrier barrier, u32 arrivals, int) { barrier.initialise(arrivals); });
  return Flow::next;
}

Flow invalidate(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_mbarrier(warp, instruction, lanes,
                    [](Mbarrier barrier, u32, int) { barrier.invalidate(); });
  return Flow::next;
}

// The state that an arrival returns is the parity of its phase.
template <bool kArrives, bool kExpectsBytes>
Flow arrive(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.releases) warp.block.global.release();
  Row states{};
  for_each_mbarrier(warp, instruction, lanes, [&](Mbarrier barrier, u32 value, int lane) {
    states[lane] = barrier.parity();
    barrier.count(kExpectsBytes ? kArrives : value, kExpectsBytes ? value : 0);
  });
  if (instruction.result_count) write(warp, instruction.operands[0], states, lanes);
  return Flow::next;
}

Flow try_wait(Warp& warp, const Instruction& instruction, Mask lanes) {
  Row is_over{};
  for_each_mbarrier(warp, instruction, lanes, [&](Mbarrier barrier, u32 parity, int lane) {
    require(parity <= 1, "a phase's parity is neither 0 nor 1");
    is_over[lane] = barrier.parity() != parity;
  });
  write(warp, instruction.operands[0], is_over, lanes);
  const Mask done = lanes & true_lanes(warp, instruction.operands[0]);
  if (done && instruction.acquires) warp.block.global.acquire();
  warp.has_polled |= done != lanes;
  return Flow::next;
}

Execute decode_mbarrier(Opcode& opcode, Instruction& instruction) {
  opcode.take_space();
  opcode.take("b64");
  if (opcode.take("init")) return initialise;
  if (opcode.take("inval")) return invalidate;
  if (opcode.take("try_wait") || opcode.take("test_wait")) {
    opcode.take("parity");
    take_ordering(opcode, instruction, Order::acquire, Scope::block);
    return try_wait;
  }
  const bool arrives = opcode.take("arrive"), expects_bytes = opcode.take("expect_tx");
  take_ordering(opcode, instruction, arrives ? Order::release : Order::relaxed, Scope::block);
  if (arrives) return expects_bytes ? arrive<true, true> : arrive<true, false>;
  require(expects_bytes, "unknown instruction");
  return arrive<false, true>;
}

}  // namespace

Execute decode_async(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("mbarrier")) return decode_mbarrier(opcode, instruction);
  if (opcode.is("cp") && opcode.take("async")) return decode_copy(opcode, instruction);
  if (!opcode.is("st") || !opcode.take("async")) return nullptr;
  opcode.take("weak");
  opcode.take("shared::cluster");
  opcode.take("mbarrier::complete_tx::bytes");
  instruction.type = opcode.take_type();
  require(opcode.take_vector() * bytes_of(instruction.type) <= 16, "unknown vector");
  return store_on_peer;
}

}  // namespace emulator
