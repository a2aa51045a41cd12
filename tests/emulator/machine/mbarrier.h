// An mbarrier: 64 bits of shared memory that count arrivals and bytes, one phase after another.
#pragma once

#include "machine/addresses.h"

namespace emulator {

class Mbarrier {
 public:
  Mbarrier(Block& block, u32 address)
      : grid_(block.grid),
        memory_(owner_of(block, address).shared_at(within_block(address), sizeof(State))) {
    require_aligned(address, sizeof(State));
  }

  void initialise(u32 arrivals) {
    require(arrivals > 0 && arrivals < kLimit, "an mbarrier's count is out of range");
    save({kInitialised, 0, arrivals, arrivals, 0});
  }

  void invalidate() { std::memset(memory_, kPoisonByte, sizeof(State)); }

  u32 parity() const { return load().parity; }

  // Expected bytes are positive, and those that have come are negative.
  void count(u32 arrivals, s32 bytes) {
    State state = load();
    require(arrivals <= state.missing, "an mbarrier has too many arrivals in one phase");
    require(std::abs(state.bytes + s64{bytes}) < kLimit, "an mbarrier counts too many bytes");
    state.missing -= arrivals;
    state.bytes += bytes;
    if (state.missing == 0 && state.bytes == 0) {
      state.parity ^= 1;
      state.missing = state.expected;
    }
    save(state);
  }

 private:
  static constexpr u32 kLimit = 1 << 20, kInitialised = 1;

  struct State {
    u64 mark : 2, parity : 1, expected : 20, missing : 20;
    s64 bytes : 21;
  };

  State load() const {
    State state;
    std::memcpy(&state, memory_, sizeof state);
    require(state.mark == kInitialised, "an mbarrier is not initialised");
    return state;
  }

  void save(State state) {
    std::memcpy(memory_, &state, sizeof state);
    ++grid_.progress;
  }

  Grid& grid_;
  char* memory_;
};

}  // namespace emulator
