// One stage of one factor in shared memory, as three bfloat16 parts of each float32.
//
// The parts add up to the value exactly. Each has an exponent of its own, so a value keeps its
// digits whatever its neighbours are.
#pragma once

#include "bulk/plan.h"
#include "platform/tensor_cores.cuh"

namespace fastrnn::cuda::bulk {

enum Part { kHigh, kMiddle, kLow, kParts };

// Values are multiplied by this, which lifts the last bit of a subnormal float32 to bfloat16's.
constexpr float kLift = 0x1p16f;

using Quad = Pack<float, 4>;

// It lies as the factor does in global memory. Where that is the wrong way, `load` transposes it.
template <int kBreadth, bool kDepthRunsDown>
class Slab {
 public:
  static constexpr int kRows = kDepthRunsDown ? kStageDepth : kBreadth;
  static constexpr int kColumns = kDepthRunsDown ? kBreadth : kStageDepth;

  FASTRNN_DEVICE void store(Quad quad, unsigned row, unsigned column) {
    float (&rest)[4] = quad.values;
    FASTRNN_UNROLL
    for (float& value : rest) value *= kLift;
    FASTRNN_UNROLL
    for (int part = 0; part < kParts; ++part) {
      Pack<std::uint32_t, 2> words;
      FASTRNN_UNROLL
      for (int i = 0; i < 2; ++i) {
        const std::uint32_t word = words.values[i] = bfloat16_pair(rest[2 * i], rest[2 * i + 1]);
        rest[2 * i] -= from_bits(word << 16);
        rest[2 * i + 1] -= from_bits(word & 0xffff0000);
      }
      rows_[row].parts[part][column / 4] = words;
    }
  }

  // Each eight lanes name the corner of an 8 x 8 matrix. See `load_matrices`.
  FASTRNN_DEVICE void load(std::uint32_t (&words)[4], int part, unsigned along_breadth,
                           unsigned along_depth) const {
    const unsigned row = (kDepthRunsDown ? along_depth : along_breadth) + thread_index() % 8u;
    const unsigned column = kDepthRunsDown ? along_breadth : along_depth;
    load_matrices<kDepthRunsDown>(words, &rows_[row].parts[part][column / 4]);
  }

 private:
  struct alignas(16) Row {
    Pack<std::uint32_t, 2> parts[kParts][kColumns / 4];
    char padding[16];
  };
  static_assert(sizeof(Row) / 16 % 2 == 1, "eight rows must start in different banks");

  Row rows_[kRows];
};

// Two stages of a factor: one is written while the other is read.
template <int kBreadth>
union Slabs {
  Slab<kBreadth, true> down[2];
  Slab<kBreadth, false> across[2];

  template <bool kDepthRunsDown>
  FASTRNN_DEVICE Slab<kBreadth, kDepthRunsDown>& of_stage(unsigned stage) {
    if constexpr (kDepthRunsDown) {
      return down[stage % 2];
    } else {
      return across[stage % 2];
    }
  }
};

}  // namespace fastrnn::cuda::bulk
