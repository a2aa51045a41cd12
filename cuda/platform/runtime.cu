#include <cuda_runtime.h>
#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "runtime.h"

namespace fastrnn::cuda {
namespace {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Else a later call would report it again.
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

struct Driver {
  int (*get_context)(void** context);
  int (*set_context)(void* context);
};

const Driver& driver() {
  static const Driver functions = [] {
    void* const file = dlopen("libcuda.so.1", RTLD_NOW);
    if (!file) check(cudaErrorInsufficientDriver, "load the driver");
    return Driver{reinterpret_cast<int (*)(void**)>(dlsym(file, "cuCtxGetCurrent")),
                  reinterpret_cast<int (*)(void*)>(dlsym(file, "cuCtxSetCurrent"))};
  }();
  return functions;
}

int attribute(cudaDeviceAttr which, int device) {
  int value;
  check(cudaDeviceGetAttribute(&value, which, device), "describe the device");
  return value;
}

cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel),
        "load kernels for this GPU; build with its architecture in CUDAARCHS");
  return attributes;
}

// Allows what a launch cannot have by default. The settings stay with the kernel, and other threads
// rely on them, so they only ever go to the most that there is.
void permit(const void* kernel, const Grid& grid) {
  constexpr Index kDefaultSharedBytes = 48 << 10, kPortableCluster = 8;
  if (grid.shared_bytes <= kDefaultSharedBytes && grid.cluster <= kPortableCluster) return;
  const cudaFuncAttributes permitted = attributes_of(kernel);
  if (grid.shared_bytes > permitted.maxDynamicSharedSizeBytes) {
    int device;
    check(cudaGetDevice(&device), "find the device");
    const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "reserve shared memory");
  }
  if (grid.cluster > kPortableCluster && !permitted.nonPortableClusterSizeAllowed) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "allow a large cluster");
  }
}

__global__ void placeholder() {}

// Asks about blocks that each fill a multiprocessor, as the largest kernels do.
std::map<int, int> fitting_clusters(Index shared_bytes) {
  constexpr int kLargest = 16;
  const auto kernel = reinterpret_cast<const void*>(placeholder);
  permit(kernel, {kLargest, 1, 256, shared_bytes, kLargest});
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cudaLaunchConfig_t config{dim3(kLargest), dim3(256), static_cast<size_t>(shared_bytes),
                            nullptr,        &cluster,  0};
  int largest;
  check(cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &config), "size a cluster");
  config.numAttrs = 1;
  std::map<int, int> counts;
  for (int size = 2; size <= std::min(largest, kLargest); size *= 2) {
    cluster.val.clusterDim = {static_cast<unsigned>(size), 1, 1};
    int count;
    check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "count clusters");
    if (count > 0) counts[size] = count;
  }
  return counts;
}

}  // namespace

const Index kBlasWorkspaceBytes = 32 << 20;

// The driver's context is put back, and not the runtime's device: a thread with no context reports
// device 0, and selecting that would create a context there.
DeviceScope::DeviceScope(int device) {
  driver().get_context(&previous_context_);  // Fails and leaves null before the driver starts.
  check(cudaSetDevice(device), "select the device");
}

DeviceScope::~DeviceScope() { driver().set_context(previous_context_); }

int device_count() {
  int count;
  check(cudaGetDeviceCount(&count), "find a GPU");
  return count;
}

std::string device_name(int device) {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, device), "describe the device");
  return properties.name;
}

Device describe_device(int device) {
  const DeviceScope scope(device);
  const Index shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  const int architecture = attributes_of(reinterpret_cast<const void*>(placeholder)).ptxVersion;
  const int major = attribute(cudaDevAttrComputeCapabilityMajor, device),
            minor = attribute(cudaDevAttrComputeCapabilityMinor, device);
  const bool has_clusters = architecture >= 90 && attribute(cudaDevAttrClusterLaunch, device);
  const bool for_data_centres = (major == 8 && minor == 0) || major == 9 || major == 10;
  return {attribute(cudaDevAttrMultiProcessorCount, device),
          shared_bytes,
          has_clusters ? fitting_clusters(shared_bytes) : std::map<int, int>{},
          attribute(cudaDevAttrCooperativeLaunch, device) != 0,
          architecture,
          architecture >= 80 && for_data_centres};
}

Graph watch_graph(int device, Stream capturing) {
  const DeviceScope scope(device);
  cudaStreamCaptureStatus status;
  cudaGraph_t captured;
  Graph graph{};
  check(cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(capturing), &status, &graph.capture_id,
                                 &captured),
        "find the captured graph");
  if (status != cudaStreamCaptureStatusActive)
    check(cudaErrorStreamCaptureInvalidated, "find the captured graph");
  // The graph owns the only strong pointer. CUDA deletes it on a thread that must never block.
  auto owner = std::make_unique<std::shared_ptr<void>>(std::make_shared<char>());
  graph.life = *owner;
  cudaUserObject_t object;
  check(cudaUserObjectCreate(&object, owner.get(), 1, cudaUserObjectNoDestructorSync),
        "watch the graph");
  owner.release();
  check(cudaGraphRetainUserObject(captured, object, 1, cudaGraphUserObjectMove), "watch the graph");
  return graph;
}

void fill(void* memory, int byte, Index bytes, Stream stream) {
  if (bytes > 0)
    check(cudaMemsetAsync(memory, byte, bytes, static_cast<cudaStream_t>(stream)), "fill memory");
}

void launch_untyped(const void* kernel, const Grid& grid, const void* argument, Stream stream) {
  if (grid.blocks > std::numeric_limits<int>::max())
    check(cudaErrorInvalidConfiguration, "launch so many blocks");
  permit(kernel, grid);
  cudaLaunchAttribute extra{};
  if (grid.cooperative) {
    extra.id = cudaLaunchAttributeCooperative;
    extra.val.cooperative = 1;
  } else {
    extra.id = cudaLaunchAttributeClusterDimension;
    extra.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{dim3(grid.blocks, grid.rows),
                                  dim3(grid.threads),
                                  static_cast<size_t>(grid.shared_bytes),
                                  static_cast<cudaStream_t>(stream),
                                  &extra,
                                  grid.cooperative || grid.cluster > 1 ? 1u : 0u};
  void* arguments[] = {const_cast<void*>(argument)};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace fastrnn::cuda
