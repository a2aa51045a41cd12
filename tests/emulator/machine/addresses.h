// What an address means in each state space.
#pragma once

#include "machine/state.h"

namespace emulator {

// A generic address is a host pointer, or has another space's number above a pointer's bits.
constexpr int kSpaceShift = 56;

inline u64 to_generic(Space space, u64 address) {
  return space == Space::global ? address : static_cast<u64>(space) << kSpaceShift | u32(address);
}

inline Space space_of(u64 generic) {
  const auto space = static_cast<Space>(generic >> kSpaceShift);
  return space >= Space::shared && space <= Space::param ? space : Space::global;
}

// A shared address is the block's own, or has a peer's rank plus one in its top byte.
constexpr int kRankShift = 24;

inline u32 within_block(u32 address) { return address % (1 << kRankShift); }

inline u32 on_peer(u32 address, u32 rank) {
  return within_block(address) | (rank + 1) << kRankShift;
}

inline Block& owner_of(Block& block, u32 address) {
  if (address == within_block(address)) return block;
  const u32 rank = (address >> kRankShift) - 1;
  require(rank < block.cluster.blocks.size(), "a shared address is outside the cluster");
  Block& peer = *block.cluster.blocks[rank];
  require(peer.live_warps > 0, "a shared address is in a block that has exited");
  return peer;
}

inline void require_aligned(u64 address, int bytes) {
  require((address & (bytes - 1)) == 0, "an address is misaligned");
}

// For any space but the global one, which has caches.
inline char* locate(Warp& warp, int lane, Space space, u64 address, int bytes) {
  const u64 offset = static_cast<u32>(address);
  if (space == Space::shared)
    return owner_of(warp.block, offset).shared_at(within_block(offset), bytes);
  if (space == Space::local) {
    const u64 size = warp.local.size() / kWarpSize;
    require(offset + bytes <= size, "a local address is out of bounds");
    return &warp.local[lane * size + offset];
  }
  std::vector<char>& parameters = warp.block.grid.parameters;
  require(offset + bytes <= parameters.size(), "a parameter's address is out of bounds");
  return &parameters[offset];
}

}  // namespace emulator
