// Decides how a recurrence runs on a GPU. Plain C++: it can be tested without one.
#pragma once

#include <optional>

#include "types.h"

namespace fastrnn::cuda {

struct Device {
  int multiprocessors;
  Index shared_bytes;  // The most that one block can have.
  int largest_cluster;
  bool cooperative;  // Whether a launch can guarantee that all its blocks run at once.
};

// The first two keep w_hh in registers for the whole sequence.
enum class Family {
  scalar,    // Multiply-adds, for one sequence at a time: the shortest step.
  tensor,    // Tensor cores, for eight sequences at a time.
  stepwise,  // A library product for each step: any size and type.
};

// How the blocks that share a recurrence show each other their units.
enum class Link { block, cluster, l2 };

// One compiled shape of a persistent kernel.
struct Kernel {
  Family family;
  Link link;
  int width;          // The most units it holds.
  int blocks;         // For each group of sequences.
  int element_bytes;  // Of the weights that it is for; 0 stands for both 2 and 4.
  double step_microseconds;
  double blocks_per_multiprocessor;  // How many can share one before they slow each other down.

  constexpr int sequences() const { return family == Family::tensor ? 8 : 1; }
  constexpr bool serves(int bytes) const {
    return element_bytes == 0 ? bytes <= 4 : element_bytes == bytes;
  }
};

// The times are estimates for an H100, from prototypes of these kernels. Only their ratios matter.
constexpr Kernel kKernels[] = {
    {Family::scalar, Link::block, 32, 1, 0, 0.11, 8},
    {Family::scalar, Link::block, 64, 1, 0, 0.14, 4},
    {Family::scalar, Link::block, 128, 1, 0, 0.19, 1.5},
    {Family::scalar, Link::cluster, 256, 4, 0, 0.33, 1.5},
    {Family::scalar, Link::cluster, 512, 8, 0, 0.52, 0.9},
    {Family::scalar, Link::block, 32, 1, 8, 0.3, 4},
    {Family::scalar, Link::block, 128, 1, 8, 0.5, 1},
    {Family::tensor, Link::block, 128, 1, 0, 0.62, 1},
    {Family::tensor, Link::cluster, 256, 2, 0, 1.1, 1},
    {Family::tensor, Link::l2, 256, 2, 0, 1.7, 1},
    {Family::tensor, Link::cluster, 512, 8, 0, 1.3, 0.9},
    {Family::tensor, Link::l2, 512, 8, 0, 1.9, 1},
    {Family::tensor, Link::cluster, 1024, 16, 2, 1.4, 0.85},
    {Family::tensor, Link::l2, 1024, 16, 2, 2.1, 1},
    {Family::tensor, Link::l2, 1024, 32, 4, 2.5, 1},
};

// No kernel needs more, and every GPU from sm_75 on has this much.
constexpr Index kMostSharedBytes = 64 << 10;

// One level of a stack.
struct Shape {
  Index sequences, units;
  int directions, element_bytes;
};

struct Plan {
  std::optional<int> kernel;  // An index into kKernels, or none to go step by step.
  Index groups = 0;           // For each direction, in the launch. They take any others in turn.

  Family family() const { return kernel ? kKernels[*kernel].family : Family::stepwise; }
};

// Choices that tests and experiments take away from the planner, wherever some kernel allows.
struct Overrides {
  std::optional<Family> family;
  std::optional<Link> link;
};

Plan make_plan(const Shape& shape, const Device& device, const Overrides& overrides);

}  // namespace fastrnn::cuda
