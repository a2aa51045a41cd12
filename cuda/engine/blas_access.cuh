// cuBLAS for one call. A call that has no use for it takes no workspace and touches no handle.
#pragma once

#include <algorithm>

#include "blas.h"
#include "engine.h"
#include "kernels/widening_product.cuh"
#include "platform/launch.cuh"

namespace fastrnn::cuda {

template <class S>
class BlasAccess {
 public:
  void prepare(const Job& job, Host& host, bool backward, bool for_bulk_products) {
    const auto is_stepwise = [&](const Launch& launch) { return !launch.plan_of(backward).kernel; };
    if (for_bulk_products || std::any_of(job.launches.begin(), job.launches.end(), is_stepwise))
      workspace_ = host.blas_workspace(kBlasWorkspaceBytes);
  }

  Blas open(const Job& job, Stream stream) const {
    if constexpr (std::is_same_v<S, BFloat16>) {
      if (job.hardware.architecture < 80) return {job.device, stream, workspace_, into_float32};
    }
    return {job.device, stream, workspace_};
  }

 private:
  static void into_float32(float* result, const Operand& a, const Operand& b, Stream stream) {
    constexpr int kSide = WideningProduct::kSide;
    const Grid grid{ceil_div(a.height(), kSide) * ceil_div(b.width(), kSide), 1, kSide * kSide,
                    sizeof(WideningProduct::Shared)};
    launch(multiply_and_widen<S>, grid, {result, a, b, a.height(), b.width(), a.width()}, stream);
  }

  char* workspace_ = nullptr;
};

}  // namespace fastrnn::cuda
