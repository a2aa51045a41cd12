// The state of a running kernel: its grid, clusters, blocks and warps.
#pragma once

#include <optional>

#include "fault.h"
#include "machine/device.h"
#include "machine/global_memory.h"
#include "ptx/program.h"

namespace emulator {

// Fills whatever has not been written. In every floating-point type, it makes NaN.
constexpr char kPoisonByte = static_cast<char>(0xff);
constexpr u32 kPoisonWord = ~0u;

struct Extent {
  u32 x, y, z;

  u64 count() const { return u64{x} * y * z; }
  Extent position(u64 index) const {
    return {u32(index % x), u32(index / x % y), u32(index / x / y)};
  }
};

// tests/emulator/__init__.py has the same layout.
struct LaunchShape {
  Extent grid, block;
  u32 cluster, shared_bytes, cooperative;  // Clusters extend along x.
};

struct Block;

// What st.async has sent to another block, and has yet to arrive.
struct PeerStore {
  Block* to;
  u32 address, barrier;
  int bytes;
  u32 words[4];
};

struct Grid {
  const Device& device;
  const Program& program;
  const LaunchShape shape;
  std::vector<char> parameters;
  std::vector<PeerStore> peer_stores = {};
  u64 progress = 0;  // Counts events that a spinning warp could not cause, or may be waiting for.
};

// Counts warps.
struct Barrier {
  int arrived = 0;
  u32 generation = 0;
  u32 threads = 0, votes = 0;              // For bar.red, so far in this generation.
  u32 final_threads = 0, final_votes = 0;  // And in the last.

  void open_if(int expected) {
    if (arrived > 0 && arrived >= expected) *this = {0, generation + 1, 0, 0, threads, votes};
  }
};

struct Cluster {
  std::vector<Block*> blocks;
  Barrier barrier;
  int live_warps = 0;
};

struct Block {
  Grid& grid;
  Cluster& cluster;
  const u64 index;
  GlobalMemory global;
  std::vector<char> shared;
  int live_warps;
  Barrier barriers[16] = {};

  char* shared_at(u64 address, int bytes) {
    const u64 offset = static_cast<u32>(address - kSharedBase);
    require(offset + bytes <= shared.size(), "a shared address is out of bounds");
    return &shared[offset];
  }
};

// What cp.async has read, and a wait will write.
struct AsyncCopy {
  char* to;
  int lane, bytes;
  u32 group;
  char data[16];
};

// Lanes of a warp that are at the same instruction.
struct Path {
  int at;
  Mask lanes;
  bool has_yielded;
};

struct Warp {
  Block& block;
  const int index;
  Row* const registers;
  const Row* const constants;
  std::vector<char> local;  // One lane's after another.
  Mask live;
  Mask active = 0;               // The running path's, whether or not they pass a guard.
  std::vector<Path> paths = {};  // In the order of their instructions.
  bool has_polled = false;       // If so, it gives way to others at the end of its loop.
  int rounds_asleep = 0;
  std::optional<u32> block_generation = {}, cluster_generation = {};  // Of a barrier it is in.
  std::vector<AsyncCopy> copies = {};
  Row committed_groups = {}, carries = {};

  const Row* rows(Operand operand) const {
    return (operand.is_constant ? constants : registers) + operand.row;
  }

  // Whether all of these lanes have come to the running instruction, or have exited.
  bool has_gathered(Mask lanes = kAllLanes) const { return (lanes & live & ~active) == 0; }
};

}  // namespace emulator
