// The way into the GPU kernels. All pointers are to contiguous device memory unless noted.
#pragma once

#include <functional>
#include <vector>

#include "network.h"
#include "runtime.h"

namespace fastrnn::cuda {

struct Job {
  Network network;
  int steps, sequences;
  bool batch_first;
  bool has_extents, has_flags;  // See kernels/schedule.cuh.
  bool save;
  int device;
  std::vector<Plan> plans;  // For each level.
  char* tape = nullptr;
};

// The stream to work on, and the allocator of the caller's array library.
struct Context {
  Stream stream;
  std::function<char*(Index bytes)> allocate_tape, allocate_scratch;
};

template <class S>
struct ForwardCall {
  struct LayerArrays {
    const S *w_ih, *w_hh, *b_ih, *b_hh;
    const Sum<S>* initial_state;
    Sum<S>* final_state;
  };

  const S* x;
  const std::int64_t *host_lengths, *device_lengths;
  const std::uint8_t *mask, *reset;
  S *y, *last;
  std::vector<LayerArrays> layers;
};

template <class S>
struct BackwardCall {
  struct LayerArrays {
    S *w_ih, *w_hh, *b_ih, *b_hh;
    const Sum<S>* final_gradient;
    Sum<S>* initial_gradient;
  };

  const S* dy;
  S* dx;
  std::vector<LayerArrays> layers;
};

// Defined in engine.cu, which is compiled once for each type.
template <class S>
void run_forward(Job& job, const ForwardCall<S>& call, const Context& context);

template <class S>
void run_backward(const Job& job, const BackwardCall<S>& call, const Context& context);

}  // namespace fastrnn::cuda
