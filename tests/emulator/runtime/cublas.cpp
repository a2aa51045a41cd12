// The few functions of cuBLAS that cuda/blas.cpp loads. Matrices are column-major.
#include <library_types.h>

#include "runtime/session.h"

using namespace emulator;

namespace {

constexpr int kSuccess = 0, kInvalidValue = 7;
constexpr int kSingleSums = 68, kDoubleSums = 70;

struct Matrix {
  const void* data;
  cudaDataType type;
  s64 stride;
  bool is_transposed = false;

  int element_bytes() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

  Matrix advanced(s64 elements) const {
    return {static_cast<const char*>(data) + elements * element_bytes(), type, stride,
            is_transposed};
  }

  void check(s64 rows, s64 columns) const {
    if (is_transposed) std::swap(rows, columns);
    require(rows >= 0 && columns >= 0 && stride >= std::max<s64>(rows, 1),
            "a size or stride is invalid");
    if (rows > 0 && columns > 0)
      find_allocation(reinterpret_cast<u64>(data),
                      ((columns - 1) * stride + rows) * element_bytes());
  }

  double get(s64 row, s64 column) const {
    const s64 at = is_transposed ? row * stride + column : column * stride + row;
    if (type == CUDA_R_64F) return static_cast<const double*>(data)[at];
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
    const u16 bits = static_cast<const u16*>(data)[at];
    return type == CUDA_R_16F ? Float16::widen(bits) : BFloat16::widen(bits);
  }

  void set(s64 row, s64 column, double value) const {
    void* const at = const_cast<void*>(advanced(column * stride + row).data);
    if (type == CUDA_R_64F) {
      *static_cast<double*>(at) = value;
    } else if (type == CUDA_R_32F) {
      *static_cast<float*>(at) = value;
    } else {
      *static_cast<u16*>(at) =
          type == CUDA_R_16F ? Float16::narrow(value) : BFloat16::narrow(value);
    }
  }
};

// c[m, n] = alpha * a[m, k] * b[k, n] + beta * c, for `count` such matrices at these distances.
struct Product {
  s64 m, n, k;
  const void *alpha, *beta;
  Matrix a, b, c;
  int compute_type;
  s64 count = 1, a_distance = 0, b_distance = 0, c_distance = 0;
};

// Each result is one running sum, which is the worst that cuBLAS may do.
template <class Sum>
void multiply(const Product& product, const Matrix& a, const Matrix& b, const Matrix& c) {
  const s64 m = product.m, k = product.k;
  const Sum alpha = *static_cast<const Sum*>(product.alpha),
            beta = *static_cast<const Sum*>(product.beta);
  std::vector<Sum> left(m * k), sums;
  for (s64 p = 0; p < k; ++p) {
    for (s64 i = 0; i < m; ++i) left[p * m + i] = a.get(i, p);
  }
  for (s64 j = 0; j < product.n; ++j) {
    sums.assign(m, 0);
    for (s64 p = 0; p < k; ++p) {
      const Sum right = b.get(p, j);
      for (s64 i = 0; i < m; ++i) sums[i] += left[p * m + i] * right;
    }
    for (s64 i = 0; i < m; ++i) c.set(i, j, alpha * sums[i] + (beta ? beta * c.get(i, j) : 0));
  }
}

char the_handle;

int run(void* handle, const Product& product) {
  const bool succeeded = attempt([&] {
    require(handle == &the_handle, "cuBLAS was given no handle");
    const cudaDataType type = product.a.type;
    const bool is_double = type == CUDA_R_64F;
    require(product.b.type == type &&
                product.compute_type == (is_double ? kDoubleSums : kSingleSums) &&
                (product.c.type == type || (product.c.type == CUDA_R_32F && !is_double)),
            "the types do not go together");
    const bool runs = session().log("gemm", {product.m, product.n, product.k, product.count});
    for (s64 i = 0; i < product.count; ++i) {
      const Matrix a = product.a.advanced(i * product.a_distance),
                   b = product.b.advanced(i * product.b_distance),
                   c = product.c.advanced(i * product.c_distance);
      a.check(product.m, product.k);
      b.check(product.k, product.n);
      c.check(product.m, product.n);
      if (runs) (is_double ? multiply<double> : multiply<float>)(product, a, b, c);
    }
  });
  return succeeded ? kSuccess : kInvalidValue;
}

}  // namespace

EXPORTED int cublasCreate_v2(void** handle) {
  *handle = &the_handle;
  return kSuccess;
}
EXPORTED int cublasSetMathMode(void*, int) { return kSuccess; }
EXPORTED int cublasSetStream_v2(void*, void*) { return kSuccess; }
EXPORTED int cublasSetWorkspace_v2(void*, void*, std::size_t) { return kSuccess; }
EXPORTED const char* cublasGetStatusString(int) { return last_fault().c_str(); }

EXPORTED int cublasGemmEx_64(void* handle, int transpose_a, int transpose_b, s64 m, s64 n, s64 k,
                             const void* alpha, const void* a, cudaDataType a_type, s64 a_stride,
                             const void* b, cudaDataType b_type, s64 b_stride, const void* beta,
                             void* c, cudaDataType c_type, s64 c_stride, int compute_type, int) {
  return run(handle, {m,
                      n,
                      k,
                      alpha,
                      beta,
                      {a, a_type, a_stride, transpose_a != 0},
                      {b, b_type, b_stride, transpose_b != 0},
                      {c, c_type, c_stride},
                      compute_type});
}

EXPORTED int cublasSgemmStridedBatched(void* handle, int transpose_a, int transpose_b, int m, int n,
                                       int k, const float* alpha, const float* a, int a_stride,
                                       long long a_distance, const float* b, int b_stride,
                                       long long b_distance, const float* beta, float* c,
                                       int c_stride, long long c_distance, int count) {
  return run(handle, {m,
                      n,
                      k,
                      alpha,
                      beta,
                      {a, CUDA_R_32F, a_stride, transpose_a != 0},
                      {b, CUDA_R_32F, b_stride, transpose_b != 0},
                      {c, CUDA_R_32F, c_stride},
                      kSingleSums,
                      count,
                      a_distance,
                      b_distance,
                      c_distance});
}
