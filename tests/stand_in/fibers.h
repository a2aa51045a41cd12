// Runs a grid of GPU threads as fibers on one CPU thread.
//
// A warp runs as far as it can before the next gets a turn, and the turns come in shuffled order.
// So a missing barrier shows as a wrong result, and a wait that cannot end as an error.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime.h"

namespace fastrnn::cuda::stand_in {

struct Barrier {
  int threads = 0, arrived = 0;
  std::uint64_t generation = 0;
};

struct Warp {
  Barrier barrier;
  std::uint64_t slots[2][32][6];  // What each lane shows the others, in alternate rounds.
};

struct Block {
  int index, row;
  Barrier barrier;
  Barrier* cluster_barrier;
  Block* cluster;  // Its first block.
  std::vector<char> shared;
  std::vector<Warp> warps;
};

struct Thread {
  int index;
  Block* block;
  const Grid* grid;
};

const Thread& current_thread();

// Lets other threads run until `ready`.
void wait_until(const std::function<bool()>& ready);

void arrive_and_wait(Barrier& barrier);

void run_grid(const Grid& grid, const std::function<void()>& kernel);

}  // namespace fastrnn::cuda::stand_in
