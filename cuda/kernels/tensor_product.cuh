// The product of a step for a tile of eight sequences, on tensor cores.
//
// For the pointwise work a warp owns one sequence and its lanes the block's units. For the product
// the warps divide the block's units and the terms among them, and add up in shared memory.
//
// Any order of rows and of terms gives the same sums. The one here lets a lane load runs of
// adjacent weights, forward and backward. In a message, a sequence's terms go by operand and then
// by unit.
#pragma once

#include "kernels/resident.cuh"
#include "kernels/tensor_link.cuh"
#include "kernels/tile_sums.cuh"

namespace fastrnn::cuda {

constexpr int largest_divisor(int n, int most) {
  return n % most == 0 ? most : largest_divisor(n, most - 1);
}

template <class Lane, Link kLink, int kWidth, int kBlocks>
class TensorProduct {
  using S = typename Lane::Stored;

 public:
  static constexpr TensorLayout kLayout{
      kLink, kWidth, kBlocks, Lane::Cell::Equations::kShape, sizeof(S), Lane::kBackward};
  static constexpr int kThreads = kLayout.threads, kLanes = kLayout.lanes;

 private:
  static constexpr int kOperands = Lane::kOperands, kSums = Lane::kSums, kUnits = kLayout.units;
  static constexpr int kWordTerms = 4 / sizeof(S), kQuadTerms = 4 * kWordTerms;
  static constexpr int kOperandLoads = kWidth / kQuadTerms / kLoadQuads;
  static constexpr int kSplits = kLayout.splits, kLoads = kOperands * kOperandLoads / kSplits;
  static constexpr int kUnitTiles = kLayout.unit_tiles, kTiles = kSums * kUnitTiles;
  static constexpr int kUnitRun = kUnitTiles > 1 ? 4 : 2;  // A lane's rows that are neighbours.
  static constexpr int kRuns = 2 * kUnitTiles / kUnitRun;
  static_assert(kLanes <= kQuadTerms && kLoads * kTiles * 2 == kLayout.weight_quads);

  // So many that the work on the ones before them covers the L2 cache's latency, if registers
  // allow.
  static constexpr int kMostInFlight = kTiles == 1 ? 8 : kTiles > 2 && kWordTerms == 1 ? 2 : 4;
  static constexpr int kLoadsInFlight = largest_divisor(kLoads, kMostInFlight);

  struct alignas(std::min(4 * kLanes, kQuadBytes)) OwnSums {
    float values[kLanes];
  };

  using Weights = Resident<Quad, kLayout.weight_quads, kLayout.parked_quads, kThreads>;

  struct Tiles : TileSums<S, kTiles> {
    const Weights& weights;

    FASTRNN_DEVICE void add(int load, const Quad& operands) {
      const auto of_load = [&](int tile, int k) { return weights[fragment(load, tile, k)]; };
      TileSums<S, kTiles>::add(of_load, operands);
    }
  };

 public:
  using Exchange = TensorLink<kLink, kBlocks, kOperands * kOperandLoads, kLoads, kLoadsInFlight>;
  using Inbox = typename Exchange::Shared;

  struct Shared {
    typename Weights::Shared weights;
    float sums[kLayout.sum_copies][kSplits][kTileSequences]
              [kSums * kUnits + TensorLayout::kSumsPadding];
  };
  static_assert(sizeof(Shared) == kLayout.fixed_bytes);

  FASTRNN_DEVICE TensorProduct(Shared& shared, const Recurrence<S>& layer, Quad* mailboxes,
                               int tiles)
      : exchange_(mailboxes, tiles), shared_(shared), weights_(shared.weights) {
    load_weights(layer);
  }

  // With 16 units, the second half of a warp repeats the first.
  static FASTRNN_DEVICE int sequence() { return warp(); }
  static FASTRNN_DEVICE int first_unit() { return rank() * kUnits + own_unit(); }
  static FASTRNN_DEVICE bool writes() { return kUnits >= kWarp || lane() < kUnits; }

  FASTRNN_DEVICE void post(Inbox& inbox, Turn turn,
                           const float (&operands)[kLanes][kOperands]) const {
    constexpr int kQuadThreads = kQuadTerms / kLanes;
    const unsigned quad = first_unit() / unsigned{kQuadTerms};
    const int first = quad / kLoadQuads * kWarp + warp() * kLoadQuads + quad % kLoadQuads;
    FASTRNN_UNROLL
    for (int operand = 0; operand < kOperands; ++operand) {
      const Quad gathered = gather_quad(operands, operand);
      if (writes()) {
        exchange_.template send<kQuadThreads>(inbox, turn, first + operand * kOperandLoads * kWarp,
                                              gathered, lane() % kQuadThreads);
      }
    }
  }

  // Between the last tile's post and the first tile's turn.
  FASTRNN_DEVICE void start_round(unsigned post, bool is_groups_first) {
    exchange_.start_round({0, post}, first_quad(), is_groups_first);
  }

  // `prefetch` issues the loads of the next turn's input.
  template <class Prefetch>
  FASTRNN_DEVICE void multiply(Inbox& inbox, Turn turn, Turn next, float (&results)[kLanes][kSums],
                               Prefetch prefetch) {
    Tiles tiles{{}, weights_};
    exchange_.receive(inbox, turn, next, first_quad(), tiles, prefetch);
    auto& sums = shared_.sums[turns_++ % (sizeof(shared_.sums) / sizeof(shared_.sums[0]))];
    FASTRNN_UNROLL
    for (int i = 0; i < kSums * kRuns * 2; ++i) {
      const int sum = i / 2 / kRuns, run = i / 2 % kRuns, own_sequence = i % 2;
      Pack<float, kUnitRun> totals;
      FASTRNN_UNROLL
      for (int r = 0; r < kUnitRun; ++r)
        totals.values[r] = tiles.total(tile_of(sum, run, r), r % 2 * 2 + own_sequence);
      float* const to = &sums[split()][2 * column() + own_sequence][sum * kUnits + run_start(run)];
      *reinterpret_cast<Pack<float, kUnitRun>*>(to) = totals;
    }
    sync_block();
    FASTRNN_UNROLL
    for (int i = 0; i < kSums * kSplits; ++i) {
      const int sum = i % kSums, split = i / kSums;
      const auto partial =
          *reinterpret_cast<const OwnSums*>(&sums[split][warp()][sum * kUnits + own_unit()]);
      FASTRNN_UNROLL
      for (int j = 0; j < kLanes; ++j)
        results[j][sum] = split == 0 ? partial.values[j] : results[j][sum] + partial.values[j];
    }
  }

 private:
  static FASTRNN_DEVICE unsigned rank() { return block_index() % unsigned{kBlocks}; }
  static FASTRNN_DEVICE unsigned warp() { return thread_index() / unsigned{kWarp}; }
  static FASTRNN_DEVICE unsigned lane() { return thread_index() % unsigned{kWarp}; }
  static FASTRNN_DEVICE unsigned row() { return lane() / 4; }  // g and c of `multiply_tile`.
  static FASTRNN_DEVICE unsigned column() { return lane() % 4; }
  static FASTRNN_DEVICE unsigned split() { return warp() % kSplits; }
  static FASTRNN_DEVICE int first_quad() { return split() * kLoads * kWarp + lane(); }

  // Among the block's units.
  static FASTRNN_DEVICE int own_unit() { return lane() * kLanes % kUnits; }
  static FASTRNN_DEVICE int run_start(int run) {
    return ((warp() / kSplits * kRuns + run) * 8 + row()) * kUnitRun;
  }
  // Each tile takes two units of a run.
  static FASTRNN_DEVICE int tile_of(int sum, int run, int unit) {
    return sum * kUnitTiles + (run * kUnitRun + unit) / 2;
  }
  static FASTRNN_DEVICE int fragment(int load, int tile, int k) {
    return (load * 2 + k) * kTiles + tile;
  }

  static FASTRNN_DEVICE std::uint32_t join(const S (&terms)[kWordTerms]) {
    if constexpr (kWordTerms == 1) {
      return to_bits(terms[0]);
    } else {
      return terms[0].bits | std::uint32_t{terms[1].bits} << 16;
    }
  }

  // The quad that has this thread's values of an operand.
  static FASTRNN_DEVICE Quad gather_quad(const float (&operands)[kLanes][kOperands], int operand) {
    constexpr int kOwnWords = kLanes > kWordTerms ? kLanes / kWordTerms : 1;
    std::uint32_t own[kOwnWords];
    FASTRNN_UNROLL
    for (int i = 0; i < kOwnWords; ++i) {
      S terms[kWordTerms];
      FASTRNN_UNROLL
      for (int term = 0; term < kWordTerms; ++term) {
        terms[term] = narrow<S>(term < kLanes ? operands[i * kWordTerms + term][operand]
                                              : shuffle_xor(operands[0][operand], 1));
      }
      own[i] = join(terms);
    }
    Quad quad;
    FASTRNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      quad.values[i] = kOwnWords == 4 ? own[i % kOwnWords]
                                      : shuffle_from(own[i % kOwnWords], i * kWordTerms / kLanes,
                                                     kQuadTerms / kLanes);
    }
    return quad;
  }

  FASTRNN_DEVICE void load_weights(const Recurrence<S>& layer) {
    FASTRNN_UNROLL
    for (int i = 0; i < kLoads * kSums * kRuns; ++i) {
      const int load = i / kRuns / kSums, sum = i / kRuns % kSums, run = i % kRuns;
      const unsigned in_message = split() * kLoads + load;
      const unsigned source = (in_message % kOperandLoads * kLoadQuads + column()) * kQuadTerms;
      S patches[kWordTerms][kUnitRun][4];
      FASTRNN_UNROLL
      for (int half = 0; half < kWordTerms; ++half) {
        read_weights<Lane::kBackward>(patches[half], layer,
                                      Lane::kBackward ? in_message / kOperandLoads : sum,
                                      rank() * kUnits + run_start(run), source + 4 * half);
      }
      FASTRNN_UNROLL
      for (int j = 0; j < kUnitRun; ++j) {
        const int unit = j / 2 * 2, k = j % 2;
        Quad quad;
        FASTRNN_UNROLL
        for (int position = 0; position < 4; ++position) {
          S terms[kWordTerms];
          FASTRNN_UNROLL
          for (int term = 0; term < kWordTerms; ++term) {
            const int at = (2 * k + position / 2) * kWordTerms + term;
            terms[term] = patches[at / 4][unit + position % 2][at % 4];
          }
          quad.values[position] = TileSums<S, kTiles>::encode(join(terms));
        }
        weights_.set(fragment(load, tile_of(sum, run, unit), k), quad);
      }
    }
  }

  Exchange exchange_;
  Shared& shared_;
  Weights weights_;
  unsigned turns_ = 0;
};

}  // namespace fastrnn::cuda
