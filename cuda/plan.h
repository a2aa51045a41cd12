// Decides how a recurrence runs on a GPU. Plain C++: it can be tested without one.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/network.h"
#include "kernel_table.h"

namespace fastrnn::cuda {

struct Device {
  int multiprocessors;
  Index shared_bytes;  // The most that one block can have.
  // For each size, how many clusters fit at once if each block fills a multiprocessor.
  std::map<int, int> clusters;
  bool cooperative;      // Whether a launch can guarantee that all its blocks run at once.
  int architecture = 0;  // What the code that runs on it was compiled for: 90 for sm_90.
  // Whether they multiply half types at least eight times as fast as its other units do float32.
  bool fast_tensor_cores = false;
};

// One pass of one layer, or of the two directions of a level if they have the same form.
struct Shape {
  Form form;
  Type type;
  bool backward;
  Index steps, sequences, units;
  Index divisor;  // Of each layer's units, and of where its rows start in its level's arrays.
  int directions;
};

struct Plan {
  std::optional<int> kernel;  // An index into kKernels, or none to go step by step.
  Index groups = 0;           // For each direction, in the launch. They take any others in turn.
  int tiles = 1;              // Of each group, in the tensor family.
  double cycles = 0;          // An estimate, for the whole pass.
  bool fuses_input = false;   // Whether the kernel multiplies x by w_ih itself.

  Family family() const { return kernel ? kKernels[*kernel].family : Family::stepwise; }
};

// Choices that tests and experiments take away from the planner, wherever some kernel allows.
struct Overrides {
  std::optional<Family> family;
  std::optional<Link> link;
  std::optional<int> kernel, tiles;
};

Plan make_plan(const Shape& shape, const Device& device, const Overrides& overrides);

// Layers of one level whose recurrences run together.
struct Launch {
  Range layers;
  Form form;
  Plan plan, backward_plan;

  const Plan& plan_of(bool backward) const { return backward ? backward_plan : plan; }
};

// The backward plans are made only if the call will `save`.
std::vector<Launch> plan_launches(const Network& network, Index steps, Index sequences, Type type,
                                  bool save, const Device& device, const Overrides& overrides);

}  // namespace fastrnn::cuda
