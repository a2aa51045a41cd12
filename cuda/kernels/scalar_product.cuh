// The product of a step for one sequence, by multiply-adds: the shortest step there is.
//
// kSplit neighbouring threads share kRows units, and each holds every kSplit-th quad of their
// weights. Thread i keeps its rows in the order r ^ i. So the partial sums for its own unit are in
// slot r of thread i ^ r, and the shuffles that gather those are independent and need no selects.
#pragma once

#include <algorithm>

#include "kernels/links.cuh"
#include "kernels/resident.cuh"

namespace fastrnn::cuda {

template <class Lane, Link kLink, int kWidth, int kBlockCount>
class ScalarProduct {
  using Value = typename Lane::Value;
  using Quad = Pack<Value, 16 / sizeof(Value)>;

  static constexpr int kOperands = Lane::kOperands, kSums = Lane::kSums;
  static constexpr bool kIsGated = kOperands * kSums > 1;
  static constexpr int kQuad = 16 / sizeof(Value), kTerms = kOperands * kWidth;
  static constexpr int kUnits = kWidth / kBlockCount;  // Of this block.

  // As few threads as can hold the weights in 128 registers, since each load of an operand serves
  // all of a thread's rows. With more than 256, the lanes would run out of registers.
  static constexpr int kUnitRegisters = (kIsGated ? 4 : 1) * kWidth * sizeof(Value) / 4;
  static constexpr int kUnitThreads = std::clamp(kUnitRegisters / 128, 1, 256 / kUnits);
  static constexpr int kSplit = std::max(kTerms <= 32    ? 1
                                         : kTerms <= 64  ? 2
                                         : kTerms <= 256 ? 8
                                                         : 16,
                                         kUnitThreads);
  static constexpr int kRows = kSplit / kUnitThreads, kQuads = kTerms / kSplit / kQuad;
  static constexpr int kChains = std::max(4 / (kRows * kSums), 1);  // To hide latency.

  struct Message {
    Quad quads[kTerms / kQuad];  // One operand of all units, then the next.
  };

 public:
  static constexpr int kBlocks = kBlockCount, kThreads = kUnits * kUnitThreads;
  static constexpr int kSequences = 1, kLanesPerThread = 1, kStepsAhead = kIsGated ? 2 : 4;
  static_assert(kThreads % kWarp == 0 && kTerms % (kSplit * kQuad) == 0);

  using Exchange = Channel<kLink, Message, sizeof(Message), kBlocks, kThreads>;
  using Weights = Resident<Value, kQuads * kRows * kSums, 176, kThreads>;

  struct Shared {
    typename Exchange::Shared exchange;
    typename Weights::Shared weights;
  };

  FASTRNN_DEVICE ScalarProduct(Shared& shared, const Mailboxes& mailboxes,
                               const typename Lane::Arrays& layer)
      : channel(shared.exchange, mailboxes), weights_(shared.weights) {
    FASTRNN_UNROLL
    for (int slot = 0; slot < kRows * kSums; ++slot) {
      FASTRNN_UNROLL
      for (int k = 0; k < kQuads * kQuad; ++k) {
        const int q = k / kQuad, term = quad_index(q) * kQuad + k % kQuad;
        weights_.set(q * kRows * kSums + slot, k % kQuad,
                     Lane::weight(layer, slot % kSums, first_unit() ^ slot / kSums, term / kWidth,
                                  term % kWidth));
      }
    }
  }

  FASTRNN_DEVICE int sequence() const { return 0; }
  FASTRNN_DEVICE int first_unit() const {
    return block_index() % kBlocks * kUnits + thread_index() / kSplit * kRows + part() % kRows;
  }
  FASTRNN_DEVICE bool writes() const { return part() < kRows; }

  FASTRNN_DEVICE void post(const Value (&operands)[1][kOperands]) const {
    Value* const own = reinterpret_cast<Value*>(&channel.outgoing()) + first_unit();
    FASTRNN_UNROLL
    for (int i = 0; i < kOperands; ++i)
      channel.post(own + i * kWidth, operands[0][i], part() / kRows, kUnitThreads);
  }

  FASTRNN_DEVICE void multiply(Value (&results)[1][kSums]) {
    const Message& message = channel.collect();
    Value sums[kRows * kSums][kChains] = {};
    FASTRNN_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const Quad quad = message.quads[quad_index(q)];
      FASTRNN_UNROLL
      for (int slot = 0; slot < kRows * kSums; ++slot) {
        const Quad weights = weights_[q * kRows * kSums + slot];
        FASTRNN_UNROLL
        for (int i = 0; i < kQuad; ++i)
          sums[slot][q % kChains] += weights.values[i] * quad.values[i];
      }
    }
    FASTRNN_UNROLL
    for (int slot = 0; slot < kRows * kSums; ++slot) {
      FASTRNN_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sums[slot][0] += sums[slot][chain];
      Value& result = results[0][slot % kSums];
      result = slot < kSums ? sums[slot][0] : result + shuffle_xor(sums[slot][0], slot / kSums);
    }
    FASTRNN_UNROLL
    for (int mask = kRows; mask < kSplit; mask *= 2) {
      FASTRNN_UNROLL
      for (Value& result : results[0]) result += shuffle_xor(result, mask);
    }
  }

  Exchange channel;

 private:
  static FASTRNN_DEVICE int part() { return thread_index() % kSplit; }
  static FASTRNN_DEVICE int quad_index(int q) { return q * kSplit + part(); }

  Weights weights_;
};

}  // namespace fastrnn::cuda
