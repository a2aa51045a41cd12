#include "blas.h"

#include <dlfcn.h>

#include <map>
#include <stdexcept>

namespace fastrnn::cuda {
namespace {

// From cuBLAS's interface, version 12 and later.
constexpr int kComputeFloat32 = 68, kComputeFloat64 = 70, kDefaultAlgorithm = -1;
constexpr int kNoReducedPrecisionSums = 16;

int data_type(Type type) {
  constexpr int kCodes[] = {0, 1, 2, 14};  // In the order of `Type`.
  return kCodes[static_cast<int>(type)];
}

struct Library {
  int (*create)(void** handle);
  int (*set_math_mode)(void* handle, int mode);
  int (*set_stream)(void* handle, Stream stream);
  int (*set_workspace)(void* handle, void* memory, std::size_t bytes);
  int (*gemm)(void* handle, int transpose_a, int transpose_b, std::int64_t m, std::int64_t n,
              std::int64_t k, const void* alpha, const void* a, int a_type, std::int64_t a_stride,
              const void* b, int b_type, std::int64_t b_stride, const void* beta, void* c,
              int c_type, std::int64_t c_stride, int compute_type, int algorithm);
  int (*gemm_pieces)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                     const float* alpha, const void* a, int a_stride, long long a_piece,
                     const void* b, int b_stride, long long b_piece, const float* beta, float* c,
                     int c_stride, long long c_piece, int count);
  const char* (*describe)(int status);
};

std::mutex mutex;  // For the library, and the list of its handles.
Library cublas{};

void check(int status) {
  if (status != 0)
    throw std::runtime_error(std::string("cuBLAS failed: ") + cublas.describe(status));
}

// It holds a stream and a workspace, and so serves one call at a time.
struct Handle {
  void* value = nullptr;
  std::mutex in_use;
};

// Handles are never destroyed: that would wait for the GPU, and can come after CUDA has shut down.
Handle& handle_of(int device) {
  static std::map<int, Handle> handles;
  const std::lock_guard lock(mutex);
  if (!cublas.create) throw std::runtime_error("cuBLAS has not been loaded");
  Handle& handle = handles[device];
  if (!handle.value) {
    void* created;
    check(cublas.create(&created));
    check(cublas.set_math_mode(created, kNoReducedPrecisionSums));
    handle.value = created;
  }
  return handle;
}

}  // namespace

void Blas::load(const std::string& path) {
  const std::lock_guard lock(mutex);
  if (cublas.create) return;
  void* const file = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto find = [&](auto& function, const char* name) {
    if (file) function = reinterpret_cast<std::decay_t<decltype(function)>>(dlsym(file, name));
    if (!function)
      throw std::runtime_error(std::string("cannot load cuBLAS 12 or later: ") + dlerror());
  };
  Library found{};
  find(found.create, "cublasCreate_v2");
  find(found.set_math_mode, "cublasSetMathMode");
  find(found.set_stream, "cublasSetStream_v2");
  find(found.set_workspace, "cublasSetWorkspace_v2");
  find(found.gemm, "cublasGemmEx_64");
  find(found.gemm_pieces, "cublasSgemmStridedBatched");
  find(found.describe, "cublasGetStatusString");
  cublas = found;
}

void Blas::set_up(int device) {
  const DeviceScope scope(device);
  handle_of(device);
}

Blas::Blas(int device, Stream stream, void* workspace, IntoFloat32 into_float32)
    : stream_(stream), into_float32_(into_float32) {
  if (!workspace) return;
  Handle& handle = handle_of(device);
  lock_ = std::unique_lock(handle.in_use);
  handle_ = handle.value;
  check(cublas.set_stream(handle_, stream));  // This drops the workspace, so it comes first.
  check(cublas.set_workspace(handle_, workspace, kBlasWorkspaceBytes));
}

void Blas::multiply(void* c, Type type, const Operand& a, const Operand& b, bool accumulate) const {
  const Index rows = a.height(), depth = a.width(), columns = b.width();
  if (rows == 0 || depth == 0)
    return fill(c, 0, accumulate ? 0 : rows * columns * bytes_of(type), stream_);
  const auto call = [&](auto one, int compute_type) {
    const decltype(one) kept = accumulate;
    // cuBLAS is column-major, so it sees each matrix transposed and computes c' = b' * a'.
    check(cublas.gemm(handle_, b.transposed, a.transposed, columns, rows, depth, &one, b.data,
                      data_type(b.type), b.stride, a.data, data_type(a.type), a.stride, &kept, c,
                      data_type(type), columns, compute_type, kDefaultAlgorithm));
  };
  type == Type::float64 ? call(1.0, kComputeFloat64) : call(1.0f, kComputeFloat32);
}

void Blas::multiply_pieces(float* c, const Operand& a, const Operand& b, int count) const {
  const float one = 1, zero = 0;
  check(cublas.gemm_pieces(handle_, false, true, b.columns, a.columns, a.rows, &one, b.data,
                           b.stride, b.rows * b.stride, a.data, a.stride, a.rows * a.stride, &zero,
                           c, b.columns, a.columns * b.columns, count));
}

}  // namespace fastrnn::cuda
