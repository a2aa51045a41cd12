// The way into the GPU kernels. All pointers are to contiguous device memory unless noted.
#pragma once

#include <functional>
#include <vector>

#include "dropout.h"
#include "network.h"
#include "runtime.h"

namespace fastrnn::cuda {

struct Batch {
  int steps, sequences;
  Index rows;  // Of an array over time.
  bool batch_first, packed;
  bool has_extents, has_flags;  // See kernels/schedule.cuh.
};

// Which steps count, as the caller said it.
struct Steps {
  std::vector<int> host_lengths;  // For a packed batch they never rise.
  const std::int64_t* device_lengths;
  const std::uint8_t *mask, *reset;
};

struct Job : Batch {
  Network network;
  Dropout dropout;
  bool seed_on_device;
  bool save;
  int device;
  Device hardware;
  std::vector<Launch> launches = {};
  char* tape = nullptr;
};

// The stream to work on, and the allocator of the caller's array library.
struct Context {
  Stream stream;
  std::function<char*(Index bytes)> allocate_tape, allocate_scratch, blas_workspace;
  // Runs the launches, which allocate nothing but wait whenever the driver's queue is full.
  void (*may_block)(const std::function<void()>& launches);
};

template <class S>
struct Weights {
  S *w_ih, *w_hh, *b_ih, *b_hh, *w_hr;
};

template <class Value>
struct State {
  Value *h, *c;
};

template <class S>
struct ForwardCall {
  struct LayerArrays {
    Weights<const S> weights;
    State<const Sum<S>> initial;
    State<Sum<S>> final;
  };

  const S* x;
  Steps steps;
  const std::int64_t* seed;  // Null if the job has it.
  S *y, *last;
  std::vector<LayerArrays> layers;
};

template <class S>
struct BackwardCall {
  // Each is a gradient.
  struct LayerArrays {
    Weights<S> weights;
    State<const Sum<S>> final;
    State<Sum<S>> initial;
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
