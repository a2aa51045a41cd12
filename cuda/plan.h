// Decides how a recurrence runs on a GPU. Plain C++: it can be tested without one.
#pragma once

#include <optional>
#include <vector>

#include "kernel_table.h"
#include "network.h"

namespace fastrnn::cuda {

struct Device {
  int multiprocessors;
  Index shared_bytes;  // The most that one block can have.
  int largest_cluster;
  bool cooperative;  // Whether a launch can guarantee that all its blocks run at once.
  int architecture = 0;  // What the code that runs on it was compiled for: 90 for sm_90.
  // Whether they multiply half types at least eight times as fast as its other units do float32.
  bool fast_tensor_cores = false;
};

// One layer, or the two directions of a level if they have the same form.
struct Shape {
  Form form;
  Index sequences, units;
  int directions, element_bytes;
};

struct Plan {
  std::optional<int> kernel;  // An index into kKernels, or none to go step by step.
  Index groups = 0;           // For each direction, in the launch. They take any others in turn.
  bool fuses_input = false;   // Whether the kernel multiplies x by w_ih itself.

  Family family() const { return kernel ? kKernels[*kernel].family : Family::stepwise; }
};

// Choices that tests and experiments take away from the planner, wherever some kernel allows.
struct Overrides {
  std::optional<Family> family;
  std::optional<Link> link;
  std::optional<int> kernel;
};

Plan make_plan(const Shape& shape, const Device& device, const Overrides& overrides);

// Layers of one level whose recurrences run together.
struct Launch {
  Range layers;
  Form form;
  Plan plan;
};

std::vector<Launch> plan_launches(const Network& network, Index sequences, int element_bytes,
                                  const Device& device, const Overrides& overrides);

}  // namespace fastrnn::cuda
