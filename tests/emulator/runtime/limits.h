// What a device can launch, and how much of it at once.
#pragma once

#include "runtime/session.h"

namespace emulator {

constexpr int kDefaultSharedBytes = 48 << 10;

int largest_cluster(const Device& device, const Kernel& kernel);

// Only ptxas knows a kernel's registers. This assumes as many as its launch bounds allow, unless
// its PTX needs fewer.
int registers_per_thread(const Program& program);

int blocks_per_multiprocessor(const Device& device, const Program& program,
                              const LaunchShape& shape);
int resident_clusters(const Device& device, const Program& program, const LaunchShape& shape);

// Throws a fault for a launch that CUDA would refuse.
void check_launch(const Device& device, const Kernel& kernel, const Program& program,
                  const LaunchShape& shape);

}  // namespace emulator
