// How a persistent kernel divides its work among threads, registers and shared memory. The kernels
// take their constants from here, so the planner knows what a launch needs without compiling one.
#pragma once

#include <algorithm>

#include "kernel_table.h"

namespace fastrnn::cuda {

constexpr int kQuadBytes = 16;  // The widest load.

// The copies of a message: in shared memory, and in the L2 cache. See kernels/links.cuh.
constexpr int kSharedCopies = 2, kMailboxCopies = 5;

// What both families have in common.
struct Layout {
  Family family;
  Link link;
  int width, blocks;
  int units;           // Of one block.
  int operands, sums;  // That a lane offers to the product, and gets from it.
  int threads = 0, most_tiles = 1;
  bool can_fuse = false;  // Whether it has the registers for w_ih.
  int lanes = 1;  // Of one thread. They are accessed together, so a layer must have whole sets.
  int weight_quads = 0, parked_quads = 0;  // Of one thread: all, and those in shared memory.
  int message_bytes = 0;                   // What a group posts in a step, for one tile.
  int fixed_bytes = 0, tile_bytes = 0;     // Of shared memory.

  constexpr bool has_plain_pass() const { return family == Family::scalar || link == Link::block; }
  constexpr Index shared_bytes(int tiles) const { return fixed_bytes + Index{tiles} * tile_bytes; }

 protected:
  constexpr Layout(Family family, Link link, int width, int blocks, CellShape cell, bool backward)
      : family(family),
        link(link),
        width(width),
        blocks(blocks),
        units(width / blocks),
        operands(backward ? cell.gates : 1),
        sums(backward ? 1 : cell.gates) {}

  constexpr bool is_gated() const { return operands * sums > 1; }

  constexpr void hold_weights(int element_bytes, int most_registers) {
    weight_quads = units * sums * width * operands * element_bytes / kQuadBytes / threads;
    parked_quads = std::max(weight_quads - most_registers / 4, 0);
    fixed_bytes += std::max(parked_quads * threads, 1) * kQuadBytes;
  }

  // With the quad that holds its barriers.
  constexpr int inbox_bytes() const {
    return (link == Link::l2 ? 0 : kSharedCopies * message_bytes) + kQuadBytes;
  }
};

// See kernels/scalar_product.cuh.
struct ScalarLayout : Layout {
  int unit_threads = 0, split = 0, rows = 0;

  constexpr ScalarLayout(Link link, int width, int blocks, CellShape cell, int element_bytes,
                         bool backward)
      : Layout(Family::scalar, link, width, blocks, cell, backward) {
    const int value_bytes = std::max(element_bytes, 4);
    message_bytes = operands * width * value_bytes;
    // As few threads as can hold the weights in 128 registers, since each load of an operand serves
    // all of a thread's rows. With more than 256, the lanes would run out of registers.
    unit_threads = std::clamp((is_gated() ? 4 : 1) * width * value_bytes / 4 / 128, 1, 256 / units);
    threads = units * unit_threads;
    // Splitting further trades loads for shuffles.
    const auto transfers = [&](int parts) {
      return message_bytes / kQuadBytes / parts + sums * parts / unit_threads;
    };
    split = unit_threads;
    while (split < kWarp && transfers(2 * split) < transfers(split)) split *= 2;
    rows = split / unit_threads;
    hold_weights(value_bytes, 164);
    can_fuse = 4 * weight_quads < 256;
    fixed_bytes += inbox_bytes() + threads * value_bytes;  // With x, for a fused pass.
  }
};

// See kernels/tensor_product.cuh.
struct TensorLayout : Layout {
  static constexpr int kWarps = kTileSequences, kSumsPadding = 4;

  int unit_tiles = 0;  // A warp multiplies so many times 16 units, for each of their sums.
  int splits = 0;      // The warps that share those units, and divide the terms.
  int sum_copies = 0;

  constexpr TensorLayout(Link link, int width, int blocks, CellShape cell, int element_bytes,
                         bool backward)
      : Layout(Family::tensor, link, width, blocks, cell, backward) {
    threads = kWarps * kWarp;
    lanes = std::max(units / kWarp, 1);
    message_bytes = kTileSequences * operands * width * element_bytes;
    // Several tiles of weights share each operand. That leaves more partial sums to add up, which
    // pays if operands come from afar or must be split.
    const bool shares_widely = link == Link::l2 || element_bytes == 4;
    unit_tiles = std::min(sums > 1 ? 1 : shares_widely ? 4 : 2, units / 16);
    const int loads = message_bytes / (kWarp * kQuadBytes);
    while (loads % (splits = kWarps * unit_tiles * 16 / units) != 0) unit_tiles /= 2;
    hold_weights(element_bytes, weight_registers(element_bytes, cell));
    // With one barrier in a turn, a warp can be a turn ahead of another.
    sum_copies = link == Link::block ? 1 : 2;
    fixed_bytes += sum_copies * splits * kTileSequences * (sums * units + kSumsPadding) * 4;
    const int lane_words = backward ? 2 * cell.sum_gradients() + 4 : 2 + (cell.memory == Memory::c);
    // Only a message through the L2 cache takes long enough for other tiles to fill the wait.
    most_tiles = link == Link::l2 ? kMostTiles : 1;
    const int stashed_words = most_tiles == 1 ? 0 : lanes * lane_words + 3;
    tile_bytes = inbox_bytes() + stashed_words * threads * 4;
  }

 private:
  // As many as leave the step loop free of spills. Splitting float32 weights takes registers too,
  // and so do a gated cell's many lanes. The widest half kernel must fit an A100's shared memory.
  constexpr int weight_registers(int element_bytes, CellShape cell) const {
    if (element_bytes == 2) return is_gated() && lanes > 2 ? 96 : 136;
    return units * width * cell.gates >= 256 * threads ? 104 : 112;
  }
};

constexpr Layout layout_of(const Kernel& kernel, Form form, int element_bytes, bool backward) {
  const auto [forms, types, family, link, width, blocks] = kernel;
  if (family == Family::scalar)
    return ScalarLayout(link, width, blocks, cell_of(form), element_bytes, backward);
  return TensorLayout(link, width, blocks, cell_of(form), element_bytes, backward);
}

// The others are empty in the code for this architecture. sm_75 has 64 KB of shared memory for a
// block, and nothing that multiplies bfloat16.
constexpr bool is_compiled(const Layout& layout, Type type, int architecture) {
  if (layout.link == Link::cluster) return architecture >= 90;
  return architecture >= 80 || (layout.shared_bytes(1) <= 64 << 10 &&
                                (layout.family == Family::scalar || type != Type::bfloat16));
}

}  // namespace fastrnn::cuda
