// The few functions of cuBLAS that cuda/blas.cpp loads, as plain column-major loops.
#include <cstddef>

#include "kernels/numbers.cuh"

namespace {

using namespace fastrnn::cuda;
using Size = std::int64_t;

constexpr int kInvalidValue = 7;

template <class In, class Out>
int multiply(bool transpose_a, bool transpose_b, Size m, Size n, Size k, const void* alpha,
             const void* a, Size lda, const void* b, Size ldb, const void* beta, void* c,
             Size ldc) {
  if (lda < (transpose_a ? k : m) || ldb < (transpose_b ? n : k) || ldc < m) return kInvalidValue;
  const double scale = *static_cast<const Sum<In>*>(alpha),
               kept = *static_cast<const Sum<In>*>(beta);
  for (Size j = 0; j < n; ++j) {
    for (Size i = 0; i < m; ++i) {
      Sum<In> sum = 0;  // One running sum: the worst that cuBLAS may do.
      for (Size p = 0; p < k; ++p) {
        sum += widen(static_cast<const In*>(a)[transpose_a ? p + i * lda : i + p * lda]) *
               widen(static_cast<const In*>(b)[transpose_b ? j + p * ldb : p + j * ldb]);
      }
      Out& result = static_cast<Out*>(c)[i + j * ldc];
      result = narrow<Out>(scale * sum + (kept ? kept * widen(result) : 0));
    }
  }
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cublasCreate_v2(void** handle) { return *handle = nullptr, 0; }
int cublasSetMathMode(void*, int) { return 0; }
int cublasSetStream_v2(void*, void*) { return 0; }
int cublasSetWorkspace_v2(void*, void*, std::size_t) { return 0; }
const char* cublasGetStatusString(int) { return "invalid value"; }

int cublasSgemmStridedBatched(void*, int transpose_a, int transpose_b, int m, int n, int k,
                              const float* alpha, const float* a, int lda, long long a_piece,
                              const float* b, int ldb, long long b_piece, const float* beta,
                              float* c, int ldc, long long c_piece, int count) {
  for (int i = 0; i < count; ++i) {
    if (multiply<float, float>(transpose_a, transpose_b, m, n, k, alpha, a + i * a_piece, lda,
                               b + i * b_piece, ldb, beta, c + i * c_piece, ldc))
      return kInvalidValue;
  }
  return 0;
}

int cublasGemmEx_64(void*, int transpose_a, int transpose_b, Size m, Size n, Size k,
                    const void* alpha, const void* a, int a_type, Size lda, const void* b,
                    int b_type, Size ldb, const void* beta, void* c, int c_type, Size ldc,
                    int compute_type, int) {
  enum { kFloat = 0, kDouble = 1, kHalf = 2, kBFloat = 14, kSingleSums = 68, kDoubleSums = 70 };
  const auto is = [&](int in, int out) {
    return a_type == in && b_type == in && c_type == out &&
           compute_type == (in == kDouble ? kDoubleSums : kSingleSums);
  };
  const auto typed = is(kFloat, kFloat)     ? multiply<float, float>
                     : is(kDouble, kDouble) ? multiply<double, double>
                     : is(kHalf, kHalf)     ? multiply<Half, Half>
                     : is(kHalf, kFloat)    ? multiply<Half, float>
                     : is(kBFloat, kBFloat) ? multiply<BFloat16, BFloat16>
                     : is(kBFloat, kFloat)  ? multiply<BFloat16, float>
                                            : nullptr;
  return typed ? typed(transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
               : kInvalidValue;
}
}
#pragma GCC visibility pop
