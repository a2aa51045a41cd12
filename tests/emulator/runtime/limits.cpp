#include "runtime/limits.h"

#include <algorithm>

namespace emulator {
namespace {

constexpr int kRegistersPerMultiprocessor = 1 << 16, kMostRegisters = 255, kLeastRegisters = 16;
constexpr int kMostParameterBytes = 4096;  // Drivers before CUDA 12.1 take no more.

int whole_warps(int threads) { return (threads + kWarpSize - 1) / kWarpSize * kWarpSize; }

void require_at_most(u64 limit, u64 asked, const char* what) {
  if (asked <= limit) return;
  throw Fault("the launch has " + std::to_string(asked) + " " + what + ", beyond the limit of " +
              std::to_string(limit));
}

}  // namespace

int largest_cluster(const Device& device, const Kernel& kernel) {
  return !device.has_clusters() ? 1 : kernel.permits_large_clusters ? 16 : 8;
}

int registers_per_thread(const Program& program) {
  const Requirements& needs = program.requirements;
  const int allowed =
      kRegistersPerMultiprocessor / (whole_warps(needs.most_threads) * needs.least_blocks);
  return std::min({std::max(program.rows, kLeastRegisters), allowed, kMostRegisters});
}

int blocks_per_multiprocessor(const Device& device, const Program& program,
                              const LaunchShape& shape) {
  require(shape.block.count() > 0, "a block has no threads");
  const int threads = whole_warps(shape.block.count()), reserved = device.reserved_shared_bytes;
  const int shared = program.requirements.static_shared_bytes + shape.shared_bytes + reserved;
  return std::min({device.blocks_per_multiprocessor, device.threads_per_multiprocessor / threads,
                   (device.shared_bytes + reserved) / std::max(shared, 1),
                   kRegistersPerMultiprocessor / (threads * registers_per_thread(program))});
}

int resident_clusters(const Device& device, const Program& program, const LaunchShape& shape) {
  const int blocks = blocks_per_multiprocessor(device, program, shape);
  int clusters = 0;
  for (const u32 multiprocessors : device.groups) {
    if (multiprocessors >= shape.cluster) clusters += multiprocessors * blocks / shape.cluster;
  }
  return clusters;
}

void check_launch(const Device& device, const Kernel& kernel, const Program& program,
                  const LaunchShape& shape) {
  const Requirements& needs = program.requirements;
  require(shape.grid.count() > 0 && shape.block.count() > 0 && shape.cluster > 0,
          "the launch is empty");
  require_at_most(std::min(needs.most_threads, 1024), shape.block.count(), "threads in a block");
  require_at_most(INT32_MAX, shape.grid.x, "blocks along x");
  require_at_most(UINT16_MAX, std::max(shape.grid.y, shape.grid.z), "blocks along y or z");
  require_at_most(kMostParameterBytes, needs.parameter_bytes, "bytes of parameters");
  require_at_most(kernel.permitted_shared_bytes < 0
                      ? kDefaultSharedBytes - needs.static_shared_bytes
                      : kernel.permitted_shared_bytes,
                  shape.shared_bytes, "bytes of dynamic shared memory");
  require_at_most(largest_cluster(device, kernel), shape.cluster, "blocks in a cluster");
  require(shape.grid.x % shape.cluster == 0, "the grid is not made of whole clusters");
  if (shape.cooperative) {
    require_at_most(resident_clusters(device, program, shape) * shape.cluster, shape.grid.count(),
                    "blocks that must run at once");
  }
}

}  // namespace emulator
