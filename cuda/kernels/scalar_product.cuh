// The product of a step for one sequence, by multiply-adds: the shortest step there is.
//
// kSplit neighbouring threads share kRows units, and each holds every kSplit-th run of their
// weights. Thread i keeps its rows in the order r ^ i. So the partial sums for its own unit are in
// slot r of thread i ^ r, and the shuffles that gather those are independent and need no selects.
#pragma once

#include "kernels/links.cuh"
#include "kernels/resident.cuh"

namespace fastrnn::cuda {

template <class Lane, Link kLink, int kWidth, int kBlocks>
class ScalarProduct {
  using S = typename Lane::Stored;
  using Value = typename Lane::Value;

 public:
  static constexpr ScalarLayout kLayout{
      kLink, kWidth, kBlocks, Lane::Cell::Equations::kShape, sizeof(S), Lane::kBackward};
  static constexpr int kThreads = kLayout.threads;

 private:
  static constexpr int kOperands = Lane::kOperands, kSums = Lane::kSums, kUnits = kLayout.units;
  static constexpr int kSplit = kLayout.split, kRows = kLayout.rows, kSlots = kRows * kSums;
  static constexpr int kRun = kQuadBytes / sizeof(Value),
                       kRuns = kOperands * kWidth / kSplit / kRun;
  static constexpr int kChains = std::max(4 / kSlots, 1);  // To hide latency.
  static_assert(kThreads % kWarp == 0 && kWidth % (kSplit * kRun) == 0);

  using Run = Pack<Value, kRun>;

  struct Message {
    Run runs[kRuns * kSplit];  // One operand of all units, then the next.
  };

  using Weights = Resident<Run, kRuns * kSlots, kLayout.parked_quads, kThreads>;

 public:
  struct Shared {
    Inbox<kLink, Message, kBlocks> inbox;
    typename Weights::Shared weights;
  };

  FASTRNN_DEVICE ScalarProduct(Shared& shared, const Recurrence<S>& layer)
      : inbox(shared.inbox), weights_(shared.weights) {
    load_weights(layer);
  }

  static FASTRNN_DEVICE int unit() {
    return block_index() % kBlocks * kUnits + thread_index() / kSplit * kRows + part() % kRows;
  }
  static FASTRNN_DEVICE bool writes() { return part() < kRows; }

  FASTRNN_DEVICE void post(unsigned number, const Value (&operands)[kOperands]) const {
    Value* const own = reinterpret_cast<Value*>(&inbox.message(number)) + unit();
    FASTRNN_UNROLL
    for (int i = 0; i < kOperands; ++i)
      inbox.template send<kSplit / kRows>(number, own + i * kWidth, operands[i], part() / kRows);
  }

  FASTRNN_DEVICE void multiply(unsigned post, Value (&results)[kSums]) const {
    const Message& message = inbox.collect(post);
    Value sums[kSlots][kChains];
    FASTRNN_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      const Run operands = message.runs[k * kSplit + part()];
      FASTRNN_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const Run weights = weights_[k * kSlots + slot];
        FASTRNN_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const Value term = weights.values[i] * operands.values[i];
          Value& sum = sums[slot][k % kChains];
          sum = k < kChains && i == 0 ? term : sum + term;
        }
      }
    }
    FASTRNN_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      FASTRNN_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sums[slot][0] += sums[slot][chain];
      Value& result = results[slot % kSums];
      result = slot < kSums ? sums[slot][0] : result + shuffle_xor(sums[slot][0], slot / kSums);
    }
    FASTRNN_UNROLL
    for (int mask = kRows; mask < kSplit; mask *= 2) {
      FASTRNN_UNROLL
      for (Value& result : results) result += shuffle_xor(result, mask);
    }
  }

  Inbox<kLink, Message, kBlocks>& inbox;

 private:
  static FASTRNN_DEVICE int part() { return thread_index() % unsigned{kSplit}; }

  // Backward, it is the weights of neighbouring units that are adjacent in memory. They are
  // settled, or the step loop would wait for their loads, and with them for its prefetches.
  FASTRNN_DEVICE void load_weights(const Recurrence<S>& layer) {
    constexpr int kTogether = !Lane::kBackward ? 1 : kRows < kRun ? kRows : kRun;
    constexpr int kOperandRuns = kRuns / kOperands;
    FASTRNN_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      FASTRNN_UNROLL
      for (int first = 0; first < kSlots; first += kTogether) {
        S patch[kTogether][kRun];
        read_weights<Lane::kBackward>(
            patch, layer, Lane::kBackward ? k / kOperandRuns : first % kSums,
            (unit() ^ first / kSums) & -kTogether, (k % kOperandRuns * kSplit + part()) * kRun);
        FASTRNN_UNROLL
        for (int i = 0; i < kRun; ++i) reorder(patch, i);
        FASTRNN_UNROLL
        for (int row = 0; row < kTogether; ++row) {
          Run run;
          FASTRNN_UNROLL
          for (int i = 0; i < kRun; ++i) run.values[i] = settled(widen(patch[row][i]));
          weights_.set(k * kSlots + first + row, run);
        }
      }
    }
  }

  // Moves row r of a column to r ^ unit().
  template <int kCount>
  static FASTRNN_DEVICE void reorder(S (&patch)[kCount][kRun], int column) {
    FASTRNN_UNROLL
    for (int bit = 1; bit < kCount; bit *= 2) {
      FASTRNN_UNROLL
      for (int row = 0; row < kCount; ++row) {
        if (row & bit) continue;
        const S low = patch[row][column], high = patch[row | bit][column];
        patch[row][column] = unit() & bit ? high : low;
        patch[row | bit][column] = unit() & bit ? low : high;
      }
    }
  }

  Weights weights_;
};

}  // namespace fastrnn::cuda
