// What the host asks of the CUDA runtime. Each function throws on any error, and none waits for the
// GPU. platform/runtime.cu implements them.
#pragma once

#include <memory>
#include <string>

#include "plan.h"

namespace fastrnn::cuda {

using Stream = void*;

struct Grid {
  Index blocks;
  int rows, threads;
  Index shared_bytes = 0;
  int cluster = 1;           // Neighbouring blocks that can write to each other's shared memory.
  bool cooperative = false;  // Whether all blocks must run at once.
};

// Makes a device current while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  void* previous_context_ = nullptr;
};

// A graph that a stream is capturing.
struct Graph {
  unsigned long long capture_id;
  std::weak_ptr<void> life;  // Expires when it and its copies are destroyed and have finished.
};

extern const Index kBlasWorkspaceBytes;

int device_count();
std::string device_name(int device);
Device describe_device(int device);

Graph watch_graph(int device, Stream capturing);

void fill(void* memory, int byte, Index bytes, Stream stream);

// Kernels take one argument. `platform/launch.cuh` has the typed form.
void launch_untyped(const void* kernel, const Grid& grid, const void* argument, Stream stream);

}  // namespace fastrnn::cuda
