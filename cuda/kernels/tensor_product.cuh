// The product of a step for eight sequences, on tensor cores.
//
// Tensor cores multiply float16. So each row of weights, and each block's slice of each operand, is
// scaled by a power of two into float16's range, whatever its size. float32 is then split into a
// high and a low part, and three products of the parts keep 22 bits. The half types need one part.
//
// For the pointwise work a warp owns one sequence and its lanes the block's units. For the product
// the warps divide the block's units and the slices among them, and add up in shared memory.
#pragma once

#include "kernels/links.cuh"

namespace fastrnn::cuda {

// A power of two that takes a magnitude, given as its bits, to just under 2^15.
struct Scale {
  FASTRNN_DEVICE explicit Scale(std::uint32_t magnitude) {
    const std::uint32_t exponent = magnitude >> 23 < 15 ? 15 : magnitude >> 23;
    up = from_bits((268 - exponent) << 23);
    down = from_bits((exponent - 14) << 23);
  }

  float up, down;
};

// Bits order magnitudes as numbers do, with NaN on top.
FASTRNN_DEVICE std::uint32_t larger_magnitude(std::uint32_t bits, std::uint32_t other) {
  return (other & 0x7fffffff) > bits ? other & 0x7fffffff : bits;
}

// Part 0 is the value in float16, and part 1 what that leaves out.
FASTRNN_DEVICE std::uint32_t half_part(float value, int part) {
  const Half high = to_half(value);
  return part == 0 ? high.bits : to_half(value - from_half(high)).bits;
}

template <class S, Link kLink, int kWidth, int kBlockCount>
class TensorProduct {
 public:
  static constexpr int kBlocks = kBlockCount, kSequences = 8, kThreads = kSequences * kWarp;
  static constexpr int kLanesPerThread = kWidth / kBlocks / kWarp, kStepsAhead = 2;

 private:
  static constexpr int kParts = sizeof(S) / 2, kSliceUnits = kWidth / kBlocks;
  static constexpr int kSliceWords = kSliceUnits * kParts / 2, kThreadWords = kSliceWords / kWarp;
  static constexpr int kSplits = kBlocks < kSequences ? kBlocks : kSequences;  // Warps to a unit.
  static constexpr int kSlices = kBlocks / kSplits;                            // For each warp.
  static constexpr int kTiles = kSliceUnits * kSplits / kSequences / 16;       // Of 16 units.
  static constexpr int kDepthTiles = kSliceUnits / 16, kTilesPerLoad = 2 / kParts;
  static_assert(kParts <= 2 && kThreadWords >= 1 && kTiles >= 1);

  // A word is both parts of one unit, or the only part of two.
  struct Slice {
    Pack<std::uint32_t, 4> words[kSliceWords / 4];
    float scale;
    // Sets the slices of two sequences half of the memory banks apart, where that costs little.
    float padding[kSliceWords == kWarp ? 3 : 15];
  };

  struct Message {
    Slice slices[kBlocks][kSequences];
  };

 public:
  using Exchange =
      Channel<kLink, Message, kBlocks * kSequences*(kSliceWords + 1) * 4, kBlocks, kThreads>;

  struct Shared {
    typename Exchange::Shared exchange;
    float sums[kSplits][kSequences][kSliceUnits + 4];
  };

  template <class Weight>
  FASTRNN_DEVICE TensorProduct(Shared& shared, const Mailboxes& mailboxes, Weight weight)
      : channel(shared.exchange, mailboxes), shared_(shared) {
    FASTRNN_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      FASTRNN_UNROLL
      for (int half = 0; half < 2; ++half) load_row(tile, half, weight);
    }
  }

  FASTRNN_DEVICE int sequence() const { return warp(); }
  FASTRNN_DEVICE int first_unit() const { return rank() * kSliceUnits + lane() * kLanesPerThread; }
  FASTRNN_DEVICE bool writes() const { return true; }

  FASTRNN_DEVICE void post(const float (&operands)[kLanesPerThread]) const {
    std::uint32_t largest = 0;
    FASTRNN_UNROLL
    for (const float operand : operands) largest = larger_magnitude(largest, to_bits(operand));
    const Scale scale(warp_max(largest));
    using Words = Pack<std::uint32_t, kThreadWords>;
    Words words;
    FASTRNN_UNROLL
    for (int i = 0; i < kThreadWords; ++i) {
      const int unit = i * 2 / kParts;
      words.values[i] = half_part(operands[unit] * scale.up, 0) |
                        half_part(operands[unit + 2 - kParts] * scale.up, kParts - 1) << 16;
    }
    Slice& slice = channel.outgoing().slices[rank()][warp()];
    channel.post(reinterpret_cast<Words*>(slice.words) + lane(), words);
    channel.post(&slice.scale, scale.down, lane(), kWarp);
  }

  FASTRNN_DEVICE void multiply(float (&results)[kLanesPerThread]) {
    const Message& message = channel.collect();
    float sums[kTiles][4] = {};
    FASTRNN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice)
      add_slice(sums, slice, message.slices[first_slice() + slice]);
    FASTRNN_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      FASTRNN_UNROLL
      for (int i = 0; i < 4; ++i)
        shared_.sums[split()][2 * column() + i % 2][tile_unit(tile, i / 2)] = sums[tile][i];
    }
    sync_block();
    FASTRNN_UNROLL
    for (int j = 0; j < kLanesPerThread; ++j) {
      results[j] = 0;
      FASTRNN_UNROLL
      for (int split = 0; split < kSplits; ++split)
        results[j] += shared_.sums[split][warp()][lane() * kLanesPerThread + j];
    }
  }

  Exchange channel;

 private:
  static FASTRNN_DEVICE int rank() { return block_index() % kBlocks; }
  static FASTRNN_DEVICE int warp() { return thread_index() / kWarp; }
  static FASTRNN_DEVICE int lane() { return thread_index() % kWarp; }
  static FASTRNN_DEVICE int row() { return lane() / 4; }  // g and c of `multiply_tile`.
  static FASTRNN_DEVICE int column() { return lane() % 4; }
  static FASTRNN_DEVICE int split() { return warp() % kSplits; }
  static FASTRNN_DEVICE int first_slice() { return split() * kSlices; }

  // Among the block's units.
  static FASTRNN_DEVICE int tile_unit(int tile, int half) {
    return (warp() / kSplits * kTiles + tile) * 16 + half * 8 + row();
  }

  // The first of the four terms that this lane gives to a tile. Any order of terms gives the same
  // sum; this one lets a lane read its operands 16 adjacent bytes at a time.
  static FASTRNN_DEVICE int first_term(int slice, int depth_tile) {
    const int load = depth_tile / kTilesPerLoad * 4 + column();
    return (first_slice() + slice) * kSliceUnits +
           (load * kTilesPerLoad + depth_tile % kTilesPerLoad) * 4;
  }

  template <class Weight>
  FASTRNN_DEVICE void load_row(int tile, int half, Weight weight) {
    constexpr int kTerms = kSlices * kDepthTiles * 4;
    const int unit = rank() * kSliceUnits + tile_unit(tile, half);
    float terms[kTerms];
    std::uint32_t largest = 0;
    FASTRNN_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      terms[i] = weight(unit, first_term(i / 4 / kDepthTiles, i / 4 % kDepthTiles) + i % 4);
      largest = larger_magnitude(largest, to_bits(terms[i]));
    }
    largest = larger_magnitude(largest, shuffle_xor(largest, 1));
    const Scale scale(larger_magnitude(largest, shuffle_xor(largest, 2)));
    row_scales_[tile][half] = scale.down;
    FASTRNN_UNROLL
    for (int i = 0; i < kTerms; i += 2) {
      FASTRNN_UNROLL
      for (int part = 0; part < kParts; ++part) {
        weights_[part][tile][i / 4][i % 4 + half] =
            half_part(terms[i] * scale.up, part) | half_part(terms[i + 1] * scale.up, part) << 16;
      }
    }
  }

  // `slices` holds one slice for each sequence.
  FASTRNN_DEVICE void add_slice(float (&sums)[kTiles][4], int slice, const Slice* slices) const {
    float high[kTiles][4] = {}, low[kTiles][4] = {};
    FASTRNN_UNROLL
    for (int load = 0; load < kDepthTiles / kTilesPerLoad; ++load) {
      const Pack<std::uint32_t, 4> pack = slices[row()].words[load * 4 + column()];
      const std::uint32_t* w = pack.values;
      const int depth = slice * kDepthTiles + load * kTilesPerLoad;
      FASTRNN_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        if constexpr (kParts == 1) {
          multiply_tile(high[tile], weights_[0][tile][depth], {w[0], w[1]});
          multiply_tile(low[tile], weights_[0][tile][depth + 1], {w[2], w[3]});
        } else {
          const std::uint32_t highs[] = {(w[0] & 0xffff) | w[1] << 16,
                                         (w[2] & 0xffff) | w[3] << 16};
          const std::uint32_t lows[] = {w[0] >> 16 | (w[1] & 0xffff0000),
                                        w[2] >> 16 | (w[3] & 0xffff0000)};
          // Tensor cores truncate their sums, and along a chain that bias would add up.
          float term[4] = {};
          multiply_tile(term, weights_[0][tile][depth], highs);
          FASTRNN_UNROLL
          for (int i = 0; i < 4; ++i) high[tile][i] += term[i];
          multiply_tile(low[tile], weights_[0][tile][depth], lows);
          multiply_tile(low[tile], weights_[1][tile][depth], highs);
        }
      }
    }
    FASTRNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float operand_scale = slices[2 * column() + i % 2].scale;
      FASTRNN_UNROLL
      for (int tile = 0; tile < kTiles; ++tile)
        sums[tile][i] += (high[tile][i] + low[tile][i]) * row_scales_[tile][i / 2] * operand_scale;
    }
  }

  Shared& shared_;
  std::uint32_t weights_[kParts][kTiles][kSlices * kDepthTiles][4];
  float row_scales_[kTiles][2];
};

}  // namespace fastrnn::cuda
