// Branches and barriers. A barrier stalls its warp, which runs it again until it opens.
#include "instructions/lanes.h"

namespace emulator {
namespace {

Flow branch(Warp&, const Instruction&, Mask) { return Flow::jump; }
Flow leave(Warp&, const Instruction&, Mask) { return Flow::exit; }
Flow trap(Warp&, const Instruction&, Mask) { throw Fault("the kernel traps"); }

Flow sleep(Warp& warp, const Instruction&, Mask) {
  warp.has_polled = true;
  return Flow::next;
}

Flow sync_warp(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask members = read_uniform(warp, instruction.operands[0], lanes);
  return warp.has_gathered(members) ? Flow::next : Flow::stall;
}

// A block barrier's `variant`. The last three have a result, and end with a predicate.
enum BlockBarrier { kSync, kArrive, kCount, kAll, kAny };

Flow sync_block(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.has_gathered()) return Flow::stall;
  const Operand* const sources = instruction.operands + instruction.result_count;
  const u32 index = read_uniform(warp, sources[0], lanes);
  require(index < std::size(warp.block.barriers), "there is no such barrier");
  Barrier& barrier = warp.block.barriers[index];
  const bool votes = instruction.result_count;
  if (!warp.block_generation) {
    warp.block_generation = barrier.generation;
    ++barrier.arrived;
    barrier.threads += __builtin_popcount(lanes);
    if (votes) {
      const Operand vote = instruction.operands[instruction.operand_count - 1];
      barrier.votes += __builtin_popcount(lanes & true_lanes(warp, vote));
    }
  }
  const bool names_threads = instruction.operand_count - 2 * votes == 2;
  barrier.open_if(names_threads ? read_uniform(warp, sources[1], lanes) / kWarpSize
                                : warp.block.live_warps);
  if (instruction.variant != kArrive && barrier.generation == warp.block_generation)
    return Flow::stall;
  warp.block_generation.reset();
  if (votes) {
    const u32 count = barrier.final_votes;
    const u32 result = instruction.variant == kCount ? count
                       : instruction.variant == kAll ? count == barrier.final_threads
                                                     : count > 0;
    write(warp, instruction.operands[0], for_all_lanes([&](int) { return result; }), lanes);
  }
  return Flow::next;
}

Flow arrive_in_cluster(Warp& warp, const Instruction& instruction, Mask) {
  if (!warp.has_gathered()) return Flow::stall;
  require(!warp.cluster_generation, "a warp arrives twice at the cluster's barrier");
  if (instruction.releases) warp.block.global.release();
  Barrier& barrier = warp.block.cluster.barrier;
  warp.cluster_generation = barrier.generation;
  ++barrier.arrived;
  return Flow::next;
}

Flow await_cluster(Warp& warp, const Instruction&, Mask) {
  if (!warp.has_gathered()) return Flow::stall;
  require(warp.cluster_generation.has_value(), "a warp waits for its cluster without arriving");
  Cluster& cluster = warp.block.cluster;
  cluster.barrier.open_if(cluster.live_warps);
  if (cluster.barrier.generation == warp.cluster_generation) return Flow::stall;
  warp.cluster_generation.reset();
  warp.block.global.acquire();
  return Flow::next;
}

Execute decode_barrier(Opcode& opcode, Instruction& instruction) {
  opcode.take("aligned");
  opcode.take("cta");
  if (opcode.take("red")) {
    instruction.variant = kCount + opcode.take_one_of({"popc", "and", "or"});
    opcode.take_type();
    return sync_block;
  }
  instruction.result_count = 0;
  if (opcode.take("cluster")) {
    take_ordering(opcode, instruction, Order::release, Scope::beyond_block);
    return opcode.take_one_of({"arrive", "wait"}) == 0 ? arrive_in_cluster : await_cluster;
  }
  instruction.variant = opcode.take_one_of({"sync", "arrive"});
  return opcode.take("warp") ? sync_warp : sync_block;
}

}  // namespace

Execute decode_control(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("bar") || opcode.is("barrier")) return decode_barrier(opcode, instruction);
  if (opcode.is("ret") || opcode.is("exit")) return leave;
  if (opcode.is("trap")) return trap;
  if (opcode.is("nanosleep")) {
    opcode.take_type();
    instruction.result_count = 0;
    return sleep;
  }
  if (!opcode.is("bra")) return nullptr;
  opcode.take("uni");
  instruction.target = opcode.statement.arguments.at(0).terms[0].value;
  instruction.operand_count = instruction.result_count = 0;
  return branch;
}

}  // namespace emulator
