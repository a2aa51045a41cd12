// The GPUs that can be emulated.
#pragma once

#include <numeric>
#include <vector>

namespace emulator {

struct Device {
  const char* name;
  int architecture;
  std::vector<int> groups;    // The multiprocessors of each GPC. A cluster must fit within one.
  int shared_bytes;           // The most that a block can opt in to.
  int reserved_shared_bytes;  // What the system takes for each block, beyond that.
  int threads_per_multiprocessor, blocks_per_multiprocessor;
  int tensor_sum_bits;  // What the tensor cores keep of a term, below the largest term's first bit.

  int multiprocessors() const { return std::accumulate(groups.begin(), groups.end(), 0); }
  bool has_clusters() const { return architecture >= 90; }
};

inline const Device kDevices[] = {
    {"emulated T4", 75, {8, 8, 8, 8, 8}, 64 << 10, 0, 1024, 16, 24},
    {"emulated H100", 90, {18, 18, 18, 18, 18, 16, 16, 10}, 227 << 10, 1 << 10, 2048, 32, 25},
};

}  // namespace emulator
