// Rough estimates of one thread's time in the products with its share of one matrix.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/plan/format.h"

namespace fastrnn {

constexpr double kL3BytesPerCycle = 24;

struct ProductCosts {
  double rows, sweeps;  // Over the whole call.
  double other_bytes;   // Of weights that the thread reads between two sweeps.
  Index depth, columns;
  Index lanes, element_bytes, l2_bytes;
  bool by_dots = true;  // How it is read in place: by dot products, or else by the register tile.
  Format format = Format::exact;  // Once it is packed.

  Index vectors() const { return ceil_div(columns, lanes); }
  double row_bytes() const { return vectors() * lanes * element_bytes; }
  double bytes() const { return depth * row_bytes(); }

  double packed_cycles() const { return tile_cycles(format); }

  // Dot products spend no lanes on padding, but their loads straddle cache lines, and each sum ends
  // by adding its lanes.
  double unpacked_cycles() const {
    if (!by_dots) return tile_cycles(Format::exact) * (1 + tile_penalty());
    constexpr double kStraddling = 1.25, kFoldCycles = 2;
    const double sum = ceil_div(depth, lanes) / kMultiplyAddsPerCycle;
    return kStraddling * overlap(rows * columns * (sum + kFoldCycles), fetching_cycles(bytes()));
  }

 private:
  // A tile one vector wide waits on its loads.
  double tile_cycles(Format in) const {
    constexpr double kRoundingCyclesPerRow = 30, kRoundingCyclesPerVector = 4;
    const double rounding = kRoundingCyclesPerRow + kRoundingCyclesPerVector * depth / lanes;
    const double multiply_adds = rows * depth * std::max<double>(vectors(), 1.7);
    return overlap(multiply_adds / kMultiplyAddsPerCycle / rate_of(in),
                   fetching_cycles(bytes() / terms_of(in))) +
           (in == Format::exact ? 0 : rows * rounding);
  }

  // The tile is slower on weights that are not packed, except in one sweep by a few rows.
  double tile_penalty() const { return sweeps <= 1 && rows <= 192 ? 0 : 0.2; }

  static constexpr double kMultiplyAddsPerCycle = 2;  // Whole vectors.

  // Arithmetic and fetching the weights overlap, but not perfectly.
  static double overlap(double arithmetic, double fetching) {
    return std::sqrt(arithmetic * arithmetic + fetching * fetching);
  }

  double fetching_cycles(double own_bytes) const {
    const double l2_bytes_per_cycle = lanes * element_bytes < 64 ? 30 : 40;
    const bool stays_in_l2 = own_bytes + other_bytes <= 0.8 * l2_bytes;
    return sweeps * own_bytes / (stays_in_l2 ? l2_bytes_per_cycle : kL3BytesPerCycle);
  }
};

}  // namespace fastrnn
