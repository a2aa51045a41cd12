// What the engines are given: a job that fixes shapes and order, and the arrays of one call.
#pragma once

#include <vector>

#include "cpu/plan.h"
#include "network.h"
#include "runtime/memory.h"
#include "schedule.h"

namespace fastrnn {

struct Job {
  Network network;
  Schedule schedule;
  Plan plan;
  Buffer tape;  // Filled by a forward pass that saves; see cpu/tape.h.
};

// A layer's arrays, or their gradients. The biases are optional.
template <class T>
struct Weights {
  Matrix<T> w_ih, w_hh;
  T *b_ih, *b_hh;
};

// A result over time, and its memory if that is a Buffer.
template <class T>
struct Result {
  Sequences<T> values;
  const Buffer* memory = nullptr;
};

template <class T>
struct ForwardCall {
  struct LayerArrays {
    Weights<const T> weights;
    Matrix<const T> initial_state;
    Matrix<T> final_state;
  };

  Sequences<const T> x;
  Result<T> y;
  std::vector<LayerArrays> layers;
  bool save;
};

template <class T>
struct BackwardCall {
  struct LayerArrays {
    Weights<T> gradients;
    Matrix<const T> final_gradient;
    Matrix<T> initial_gradient;
  };

  Sequences<const T> dy;
  Result<T> dx;
  std::vector<LayerArrays> layers;
};

}  // namespace fastrnn
