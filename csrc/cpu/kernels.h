// The way into the CPU kernels, and the one place that picks an instruction set.
#pragma once

#include <memory>

#include "cpu/job.h"
#include "runtime/threads.h"

namespace fastrnn {

template <class T>
struct Kernels {
  void (*forward)(Job& job, const ForwardCall<Stored<T>>& call, const Interrupted& interrupted);
  void (*backward)(const Job& job, const BackwardCall<Stored<T>>& call,
                   const Interrupted& interrupted);
  std::shared_ptr<const PackedModel> (*pack)(const Model& model, Format format);
  void (*unpack)(const Model& packed, const std::vector<WeightArrays>& into);
  std::unique_ptr<DeferredRows> (*defer)(const Model& model, std::vector<WeightArrays> results);
  double (*peak_flops)(int threads);
  double (*cache_rate)(int threads, Index bytes);
};

// Defined in kernels.cpp, which is compiled once for each instruction set.
template <Isa kIsa, class T>
Kernels<T> compiled_kernels();

template <class T>
Kernels<T> kernels([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return compiled_kernels<Isa::avx512, T>();
  if (isa == Isa::avx2) return compiled_kernels<Isa::avx2, T>();
#endif
  return compiled_kernels<Isa::baseline, T>();
}

}  // namespace fastrnn
