#include "cpu/kernels.h"

#include "cpu/engine/backward.h"
#include "cpu/engine/forward.h"
#include "runtime/hardware_limits.h"

namespace fastrnn {

template <Isa kIsa, class T>
Kernels<T> compiled_kernels() {
  using namespace FASTRNN_ISA;
  return {
      [](Job& job, const ForwardCall<Stored<T>>& call, const Interrupted& interrupted) {
        Forward<T>(job, call).run(interrupted);
      },
      [](const Job& job, const BackwardCall<Stored<T>>& call, const Interrupted& interrupted) {
        Backward<T>(job, call).run(interrupted);
      },
      [](const Model& model, Format format) -> std::shared_ptr<const PackedModel> {
        return std::make_shared<PackedStack<T>>(kIsa, format, model);
      },
      PackedStack<T>::unpack,
      [](const Model& model, std::vector<WeightArrays> results) -> std::unique_ptr<DeferredRows> {
        return std::make_unique<DeferredSums<T>>(kIsa, model, std::move(results));
      },
      peak_flops<T>,
      cache_rate<T>};
}

template Kernels<float> compiled_kernels<Isa::FASTRNN_ISA, float>();
template Kernels<double> compiled_kernels<Isa::FASTRNN_ISA, double>();

}  // namespace fastrnn
