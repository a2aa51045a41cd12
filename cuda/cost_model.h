// How long a recurrence takes, in cycles. Only the ratios between two ways matter.
#pragma once

#include "layouts.h"
#include "plan.h"

namespace fastrnn::cuda {

// What tools/sass works out from the machine code of a step, or of a tile's turn.
struct StepCycles {
  int latency;  // For a block that has its multiprocessor to itself.
  int link;     // The wait for the group's message.
  int busy;     // Of the multiprocessor's most used part.
};

class KernelCost {
 public:
  // The kernel must serve the shape.
  KernelCost(const Kernel& kernel, const Layout& layout, const Shape& shape, const Device& device);

  // How many groups run at once if each block has a multiprocessor to itself.
  Index places() const { return places_; }

  double cycles(Index groups, int tiles) const;  // Of the shape's groups, for each direction.

 private:
  const Layout& layout_;
  const Shape& shape_;
  StepCycles step_;
  Index places_, blocks_per_place_;
};

double stepwise_cycles(const Shape& shape, const Device& device);

}  // namespace fastrnn::cuda
