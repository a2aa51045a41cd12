// Rough estimates of one thread's time in the products with its share of one matrix.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/views.h"

namespace fastrnn {

constexpr double kL3BytesPerCycle = 24;

struct ProductCosts {
  double rows, sweeps;  // Over the whole call.
  double other_bytes;   // Of weights that the thread reads between two sweeps.
  Index depth, columns;
  Index lanes, element_bytes, l2_bytes;
  bool by_dots = true;  // How it is read in place: by dot products, or else by the register tile.

  Index vectors() const { return ceil_div(columns, lanes); }
  double row_bytes() const { return vectors() * lanes * element_bytes; }
  double bytes() const { return depth * row_bytes(); }

  // A tile one vector wide waits on its loads.
  double packed_cycles() const {
    return overlap(rows * depth * std::max<double>(vectors(), 1.7) / kMultiplyAddsPerCycle,
                   fetching_cycles());
  }

  // Dot products spend no lanes on padding, but their loads straddle cache lines, and each sum ends
  // by adding its lanes.
  double unpacked_cycles() const {
    if (!by_dots) return packed_cycles() * (1 + tile_penalty());
    constexpr double kStraddling = 1.25, kFoldCycles = 2;
    const double sum = ceil_div(depth, lanes) / kMultiplyAddsPerCycle;
    return kStraddling * overlap(rows * columns * (sum + kFoldCycles), fetching_cycles());
  }

 private:
  // The tile is slower on weights that are not packed, except in one sweep by a few rows.
  double tile_penalty() const { return sweeps <= 1 && rows <= 192 ? 0 : 0.2; }

  static constexpr double kMultiplyAddsPerCycle = 2;  // Whole vectors.

  // Arithmetic and fetching the weights overlap, but not perfectly.
  static double overlap(double arithmetic, double fetching) {
    return std::sqrt(arithmetic * arithmetic + fetching * fetching);
  }

  double fetching_cycles() const {
    const double l2_bytes_per_cycle = lanes * element_bytes < 64 ? 30 : 40;
    const bool stays_in_l2 = bytes() + other_bytes <= 0.8 * l2_bytes;
    return sweeps * bytes() / (stays_in_l2 ? l2_bytes_per_cycle : kL3BytesPerCycle);
  }
};

}  // namespace fastrnn
