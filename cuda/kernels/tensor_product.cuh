// The product of a step for eight sequences, on tensor cores.
//
// Each row of weights has its own scale, and so has each block's slice of each sequence's operands.
// For float32, three products of the high and low parts keep 22 bits. The half types need one part.
//
// For the pointwise work a warp owns one sequence and its lanes the block's units. For the product
// the warps divide the block's rows and the slices among them, and add up in shared memory.
#pragma once

#include <algorithm>

#include "kernels/links.cuh"
#include "kernels/resident.cuh"
#include "kernels/split_halves.cuh"

namespace fastrnn::cuda {

template <class Lane, Link kLink, int kWidth, int kBlockCount>
class TensorProduct {
  static constexpr int kOperands = Lane::kOperands, kSums = Lane::kSums;
  static constexpr int kUnits = kWidth / kBlockCount;  // Of this block.

 public:
  static constexpr int kBlocks = kBlockCount, kSequences = 8, kThreads = kSequences * kWarp;
  static constexpr int kLanesPerThread = std::max(kUnits / kWarp, 1);
  static constexpr int kStepsAhead = kOperands * kSums > 1 && kBlocks > 2 ? 1 : 2;

 private:
  // A word is both parts of one value, or the only part of two.
  static constexpr int kParts = sizeof(typename Lane::Stored) / 2;
  static constexpr int kSliceTerms = kOperands * kUnits, kSliceWords = kSliceTerms * kParts / 2;
  static constexpr int kOwners = kUnits / kLanesPerThread;  // A warp's other threads repeat these.
  static constexpr bool kPairsUp = kParts == 1 && kLanesPerThread == 1;  // Two threads to a word.
  static constexpr int kThreadWords = std::max(kLanesPerThread * kParts / 2, 1);

  // A warp sums at most four tiles of 16 rows. Within that, as many warps as can share a row, since
  // each then reads fewer slices.
  static constexpr int kRows = kSums * kUnits, kPaddedTiles = (kSums > 1 ? 4 : 1) * kUnits / 16;
  static constexpr int kSplits = std::min({kBlocks, kSequences, 4 * kSequences / kPaddedTiles});
  static constexpr int kSlices = kBlocks / kSplits, kTiles = kRows / 16 * kSplits / kSequences;
  static constexpr int kDepthTiles = kSliceTerms / 16, kTilesPerLoad = 2 / kParts;
  static_assert(kParts <= 2 && kRows * kSplits == 16 * kTiles * kSequences &&
                kUnits % (16 * kTilesPerLoad) == 0);

  struct Slice {
    Pack<std::uint32_t, 4> words[kSliceWords / 4];  // One operand of all units, then the next.
    float scale;
    // Sets the slices of two sequences half of the memory banks apart, where that costs little.
    float padding[kSliceWords > kWarp&& kSliceWords % kWarp == 0 ? 15 : 3];
  };

  struct Message {
    Slice slices[kBlocks][kSequences];
  };

 public:
  using Weights = Resident<std::uint32_t, kSlices * kDepthTiles * kTiles * kParts, 128, kThreads>;
  static constexpr bool kIsCrowded = sizeof(Message) + sizeof(typename Weights::Shared) > 40 << 10;
  using Exchange = Channel<kLink, Message, kBlocks * kSequences*(kSliceWords + 1) * 4, kBlocks,
                           kThreads, kLink == Link::l2 && kIsCrowded>;

  struct Shared {
    typename Exchange::Shared exchange;
    typename Weights::Shared weights;
    float sums[kSplits][kSequences][kRows + 4];
  };

  FASTRNN_DEVICE TensorProduct(Shared& shared, const Mailboxes& mailboxes,
                               const typename Lane::Arrays& layer)
      : channel(shared.exchange, mailboxes), shared_(shared), weights_(shared.weights) {
    FASTRNN_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      FASTRNN_UNROLL
      for (int half = 0; half < 2; ++half) load_row(tile, half, layer);
    }
  }

  FASTRNN_DEVICE int sequence() const { return warp(); }
  FASTRNN_DEVICE int first_unit() const { return rank() * kUnits + owner() * kLanesPerThread; }
  FASTRNN_DEVICE bool writes() const { return lane() < kOwners; }

  FASTRNN_DEVICE void post(const float (&operands)[kLanesPerThread][kOperands]) const {
    std::uint32_t largest = 0;
    FASTRNN_UNROLL
    for (int i = 0; i < kLanesPerThread * kOperands; ++i)
      largest = larger_magnitude(largest, to_bits(operands[i / kOperands][i % kOperands]));
    const Scale scale(warp_max(largest));
    Slice& slice = channel.outgoing().slices[rank()][warp()];
    FASTRNN_UNROLL
    for (int operand = 0; operand < kOperands; ++operand) {
      float scaled[kLanesPerThread];
      FASTRNN_UNROLL
      for (int j = 0; j < kLanesPerThread; ++j) scaled[j] = operands[j][operand] * scale.up;
      post_words(reinterpret_cast<Words*>(slice.words + operand * kUnits * kParts / 8), scaled);
    }
    channel.post(&slice.scale, scale.down, lane(), kWarp);
  }

  FASTRNN_DEVICE void multiply(float (&results)[kLanesPerThread][kSums]) {
    const Message& message = channel.collect();
    float sums[kTiles][4] = {};
    FASTRNN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice)
      add_slice(sums, slice, message.slices[first_slice() + slice]);
    FASTRNN_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      FASTRNN_UNROLL
      for (int i = 0; i < 4; ++i)
        shared_.sums[split()][2 * column() + i % 2][tile_row(tile, i / 2)] = sums[tile][i];
    }
    sync_block();
    FASTRNN_UNROLL
    for (int i = 0; i < kLanesPerThread * kSums; ++i) {
      const int j = i % kLanesPerThread, sum = i / kLanesPerThread;
      results[j][sum] = 0;
      FASTRNN_UNROLL
      for (int split = 0; split < kSplits; ++split)
        results[j][sum] +=
            shared_.sums[split][warp()][sum * kUnits + owner() * kLanesPerThread + j];
    }
  }

  Exchange channel;

 private:
  using Words = Pack<std::uint32_t, kThreadWords>;

  static FASTRNN_DEVICE int rank() { return block_index() % kBlocks; }
  static FASTRNN_DEVICE int warp() { return thread_index() / kWarp; }
  static FASTRNN_DEVICE int lane() { return thread_index() % kWarp; }
  static FASTRNN_DEVICE int owner() { return lane() % kOwners; }
  static FASTRNN_DEVICE int row() { return lane() / 4; }  // g and c of `multiply_tile`.
  static FASTRNN_DEVICE int column() { return lane() % 4; }
  static FASTRNN_DEVICE int split() { return warp() % kSplits; }
  static FASTRNN_DEVICE int first_slice() { return split() * kSlices; }

  // Among the block's rows: one sum of all its units, then the next.
  static FASTRNN_DEVICE int tile_row(int tile, int half) {
    return (warp() / kSplits * kTiles + tile) * 16 + half * 8 + row();
  }

  // Where in a slice the four terms start that this lane gives to a tile. Any order of terms gives
  // the same sum; this one lets a lane read its operands 16 adjacent bytes at a time.
  static FASTRNN_DEVICE int first_term(int depth_tile) {
    const int load = depth_tile / kTilesPerLoad * 4 + column();
    return (load * kTilesPerLoad + depth_tile % kTilesPerLoad) * 4;
  }

  static FASTRNN_DEVICE int fragment(int depth, int tile, int part) {
    return (depth * kTiles + tile) * kParts + part;
  }

  FASTRNN_DEVICE void post_words(Words* to, const float (&values)[kLanesPerThread]) const {
    Words words;
    if constexpr (kPairsUp) {
      const std::uint32_t own = half_part(values[0], 0) << lane() % 2 * 16;
      words.values[0] = own | shuffle_xor(own, 1);
      channel.post(to + lane() / 2, words, lane() % 2, 2);
    } else {
      FASTRNN_UNROLL
      for (int i = 0; i < kThreadWords; ++i) {
        const int j = i * 2 / kParts;
        words.values[i] = half_part(values[j], 0) | half_part(values[j + 2 - kParts], kParts - 1)
                                                        << 16;
      }
      channel.post(to + owner(), words, lane() / kOwners, kWarp / kOwners);
    }
  }

  FASTRNN_DEVICE void load_row(int tile, int half, const typename Lane::Arrays& layer) {
    constexpr int kTerms = kSlices * kDepthTiles * 4, kOperandTiles = kUnits / 16;
    const int own_row = tile_row(tile, half), sum = kSums > 1 ? own_row / kUnits : 0;
    const int unit = rank() * kUnits + own_row - sum * kUnits;
    float terms[kTerms];
    std::uint32_t largest = 0;
    FASTRNN_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      const int slice = first_slice() + i / 4 / kDepthTiles, depth_tile = i / 4 % kDepthTiles;
      const int source = slice * kUnits + first_term(depth_tile % kOperandTiles) + i % 4;
      terms[i] = Lane::weight(layer, sum, unit, depth_tile / kOperandTiles, source);
      largest = larger_magnitude(largest, to_bits(terms[i]));
    }
    largest = larger_magnitude(largest, shuffle_xor(largest, 1));
    const Scale scale(larger_magnitude(largest, shuffle_xor(largest, 2)));
    row_scales_[tile][half] = scale.down;
    FASTRNN_UNROLL
    for (int i = 0; i < kTerms; i += 2) {
      FASTRNN_UNROLL
      for (int part = 0; part < kParts; ++part) {
        weights_.set(fragment(i / 4, tile, part), i % 4 + half,
                     half_part(terms[i] * scale.up, part) | half_part(terms[i + 1] * scale.up, part)
                                                                << 16);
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
        const typename Weights::Item first = weights_[fragment(depth, tile, 0)];
        const typename Weights::Item second =
            weights_[fragment(depth + 2 - kParts, tile, kParts - 1)];
        if constexpr (kParts == 1) {
          multiply_tile(high[tile], first.values, {w[0], w[1]});
          multiply_tile(low[tile], second.values, {w[2], w[3]});
        } else {
          const std::uint32_t highs[] = {(w[0] & 0xffff) | w[1] << 16,
                                         (w[2] & 0xffff) | w[3] << 16};
          const std::uint32_t lows[] = {w[0] >> 16 | (w[1] & 0xffff0000),
                                        w[2] >> 16 | (w[3] & 0xffff0000)};
          // Tensor cores truncate their sums, and along a chain that bias would add up.
          float term[4] = {};
          multiply_tile(term, first.values, highs);
          FASTRNN_UNROLL
          for (int i = 0; i < 4; ++i) high[tile][i] += term[i];
          multiply_tile(low[tile], first.values, lows);
          multiply_tile(low[tile], second.values, highs);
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
  Weights weights_;
  float row_scales_[kTiles][2];
};

}  // namespace fastrnn::cuda
