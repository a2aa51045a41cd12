// PyTorch's packed layout, which is described by how many sequences have each step.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "views.h"

namespace fastrnn {

struct BatchSizes {
  const std::int64_t* sizes = nullptr;
  Index steps = 0;

  Index sequences() const { return sizes[0]; }

  // Whether the sizes never rise, and account for exactly so many rows.
  bool describe(Index rows) const {
    if (steps == 0 || !std::is_sorted(sizes, sizes + steps, std::greater()) || sizes[steps - 1] < 0)
      return false;
    for (Index t = 0; t < steps && rows >= 0; ++t) rows -= sizes[t];
    return rows == 0;
  }

  // Calls `body(sequence, length)`, longest first.
  template <class Body>
  void for_each_length(Body body) const {
    for (Index sequence = 0, length = steps; sequence < sequences(); ++sequence) {
      while (sizes[length - 1] <= sequence) --length;
      body(sequence, length);
    }
  }
};

}  // namespace fastrnn
