// The calls of CUDA's runtime that the module makes. Work is done at once, whatever its stream.
#include <cxxabi.h>

#include "machine/scheduler.h"
#include "runtime/limits.h"

using namespace emulator;

namespace {

// Every fault has this code, and cudaGetErrorString tells them apart.
constexpr cudaError_t kFault = cudaErrorUnknown;

template <class Body>
cudaError_t call(Body body) {
  return attempt(body) ? cudaSuccess : kFault;
}

// Its faults name the kernel.
template <class Body>
cudaError_t call_with_kernel(const void* stub, Body body) {
  return call([&] {
    Kernel& kernel = session().kernel_at(stub);
    try {
      body(*session().device, kernel, session().program_of(kernel));
    } catch (const Fault& fault) {
      throw Fault(std::string(fault.what()) + "\n  of the kernel " + kernel.name);
    }
  });
}

cudaError_t refuse(const char* reason) {
  last_fault() = reason;
  return kFault;
}

std::string demangle(const char* symbol) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

LaunchShape shape_of(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  LaunchShape shape{{grid.x, grid.y, grid.z},
                    {block.x, block.y, block.z},
                    1,
                    static_cast<u32>(config.dynamicSmemBytes),
                    false};
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const cudaLaunchAttribute& attribute = config.attrs[i];
    if (attribute.id == cudaLaunchAttributeCooperative) {
      shape.cooperative = attribute.val.cooperative;
    } else {
      const auto cluster = attribute.val.clusterDim;
      require(attribute.id == cudaLaunchAttributeClusterDimension && cluster.y * cluster.z == 1,
              "unknown attribute of a launch");
      shape.cluster = cluster.x;
    }
  }
  return shape;
}

std::vector<char> gather_parameters(const Requirements& needs, void** arguments) {
  std::vector<char> parameters(needs.parameter_bytes);
  for (std::size_t i = 0; i < needs.parameter_sizes.size(); ++i)
    std::memcpy(&parameters[needs.parameter_offsets[i]], arguments[i], needs.parameter_sizes[i]);
  return parameters;
}

int attribute_of(const Device& device, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return device.architecture / 10;
    case cudaDevAttrComputeCapabilityMinor:
      return device.architecture % 10;
    case cudaDevAttrMultiProcessorCount:
      return device.multiprocessors();
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return device.shared_bytes;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return device.shared_bytes + device.reserved_shared_bytes;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return device.threads_per_multiprocessor;
    case cudaDevAttrClusterLaunch:
      return device.has_clusters();
    case cudaDevAttrCooperativeLaunch:
      return true;
    default:
      throw Fault("unknown attribute of a device");
  }
}

}  // namespace

extern "C" {

// What the code that nvcc adds to each object calls as the module is loaded.

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(&session().binaries.emplace_back(wrapper));
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
char __cudaInitModule(void**) { return 0; }

void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* symbol, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  session().kernels.emplace(stub,
                            Kernel{reinterpret_cast<FatBinary*>(binary), symbol, demangle(symbol)});
}

// A kernel's stub refers to these, but only <<<...>>> would call them.
cudaError_t __cudaPopCallConfiguration() { return refuse("launch with cudaLaunchKernelExC"); }
cudaError_t __cudaGetKernel() { return __cudaPopCallConfiguration(); }
cudaError_t __cudaLaunchKernel() { return __cudaPopCallConfiguration(); }

// Errors. None is sticky, so one test's fault does not reach the next.

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == kFault ? last_fault().c_str() : "an error of the caller's own";
}

// The one device.

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] { *count = 1; });
}
cudaError_t cudaSetDevice(int index) { return index == 0 ? cudaSuccess : refuse("no such device"); }

cudaError_t cudaGetDevice(int* index) {
  *index = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return call([&] { *value = attribute_of(*session().device, attribute); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return call([&] {
    const Device& device = *session().device;
    *properties = {};
    std::strcpy(properties->name, device.name);
    properties->major = attribute_of(device, cudaDevAttrComputeCapabilityMajor);
    properties->minor = attribute_of(device, cudaDevAttrComputeCapabilityMinor);
    properties->multiProcessorCount = device.multiprocessors();
  });
}

// Kernels.

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return call_with_kernel(stub, [&](const Device& device, Kernel& kernel, const Program& program) {
    *attributes = {};
    attributes->maxDynamicSharedSizeBytes = kernel.permitted_shared_bytes;
    attributes->nonPortableClusterSizeAllowed = kernel.permits_large_clusters;
    attributes->ptxVersion = attributes->binaryVersion = device.architecture;
    attributes->maxThreadsPerBlock = program.requirements.most_threads;
    attributes->sharedSizeBytes = program.requirements.static_shared_bytes;
    attributes->numRegs = registers_per_thread(program);
  });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return call_with_kernel(stub, [&](const Device& device, Kernel& kernel, const Program& program) {
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      require(value + program.requirements.static_shared_bytes <= device.shared_bytes,
              "the shared memory is beyond the limit of the device");
      kernel.permitted_shared_bytes = value;
    } else if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      kernel.permits_large_clusters = value;
    } else {
      require(attribute == cudaFuncAttributePreferredSharedMemoryCarveout, "unknown attribute");
    }
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return call_with_kernel(stub, [&](const Device& device, Kernel&, const Program& program) {
    const LaunchShape shape{{1, 1, 1}, {u32(threads), 1, 1}, 1, u32(shared_bytes), false};
    *blocks = blocks_per_multiprocessor(device, program, shape);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub,
                                                          int threads, size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared_bytes,
                                                                0);
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int* size, const void* stub,
                                                 const cudaLaunchConfig_t*) {
  return call_with_kernel(stub, [&](const Device& device, Kernel& kernel, const Program&) {
    *size = largest_cluster(device, kernel);
  });
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* stub,
                                           const cudaLaunchConfig_t* config) {
  return call_with_kernel(stub, [&](const Device& device, Kernel& kernel, const Program& program) {
    require(device.has_clusters(), "the device has no clusters");
    check_launch(device, kernel, program, shape_of(*config));
    *clusters = resident_clusters(device, program, shape_of(*config));
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return call_with_kernel(stub, [&](const Device& device, Kernel& kernel, const Program& program) {
    LaunchShape shape = shape_of(*config);
    if (const auto on_launch = session().hooks.on_launch) on_launch(kernel.name.c_str(), &shape);
    check_launch(device, kernel, program, shape);
    if (session().is_dry) return;
    Grid grid{device, program, shape, gather_parameters(program.requirements, arguments)};
    run_grid(grid, session().random);
  });
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  return call([&] {
    if (bytes > 0) find_allocation(reinterpret_cast<u64>(memory), bytes);
    if (session().log("memset", {static_cast<s64>(bytes)})) std::memset(memory, byte, bytes);
  });
}

// Graphs.

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus*, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return refuse("the emulator has no graphs");
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void*, cudaHostFn_t, unsigned, unsigned) {
  return refuse("the emulator has no graphs");
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return refuse("the emulator has no graphs");
}
}
