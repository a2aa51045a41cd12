// The product of a step for one sequence, by multiply-adds: the shortest step there is.
//
// kSplit neighbouring threads share kRows units, and each holds every kSplit-th quad of their
// weights. Thread i keeps its rows in the order r ^ i. So the partial sum for its own unit is in
// slot r of thread i ^ r, and the shuffles that gather those are independent and need no selects.
#pragma once

#include "kernels/links.cuh"

namespace fastrnn::cuda {

template <class S, Link kLink, int kWidth, int kBlockCount>
class ScalarProduct {
  using Value = Sum<S>;
  using Quad = Pack<Value, 16 / sizeof(Value)>;

  static constexpr int kQuad = 16 / sizeof(Value);
  static constexpr int kSplit = kWidth <= 32 ? 1 : kWidth <= 64 ? 2 : kWidth <= 256 ? 8 : 16;
  static constexpr int kDepth = kWidth / kSplit;
  // As many rows as 128 registers hold, since each load of the operand serves them all.
  static constexpr int kFittingRows = 512 / sizeof(Value) / kDepth;
  static constexpr int kRows = kFittingRows < kSplit ? kFittingRows : kSplit;
  static constexpr int kChains =
      kRows >= 4 ? 1 : 4 / kRows;  // Hides the latency of a multiply-add.

  struct Message {
    Quad quads[kWidth / kQuad];
  };

 public:
  static constexpr int kBlocks = kBlockCount, kThreads = kWidth / kBlocks / kRows * kSplit;
  static constexpr int kSequences = 1, kLanesPerThread = 1, kStepsAhead = 4;
  static_assert(kThreads % kWarp == 0 && kDepth % kQuad == 0);

  using Exchange = Channel<kLink, Message, sizeof(Message), kBlocks, kThreads>;
  using Shared = typename Exchange::Shared;

  template <class Weight>
  FASTRNN_DEVICE ScalarProduct(Shared& shared, const Mailboxes& mailboxes, Weight weight)
      : channel(shared, mailboxes) {
    FASTRNN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FASTRNN_UNROLL
      for (int k = 0; k < kDepth; ++k)
        weights_[r][k] = weight(first_unit() ^ r, quad_index(k / kQuad) * kQuad + k % kQuad);
    }
  }

  FASTRNN_DEVICE int sequence() const { return 0; }
  FASTRNN_DEVICE int first_unit() const {
    return block_index() % kBlocks * (kWidth / kBlocks) + thread_index() / kSplit * kRows +
           part() % kRows;
  }
  FASTRNN_DEVICE bool writes() const { return part() < kRows; }

  FASTRNN_DEVICE void post(const Value (&operand)[1]) const {
    Value* const message = reinterpret_cast<Value*>(&channel.outgoing());
    channel.post(message + first_unit(), operand[0], part() / kRows, kSplit / kRows);
  }

  FASTRNN_DEVICE void multiply(Value (&result)[1]) {
    const Message& operand = channel.collect();
    Value sums[kRows][kChains] = {};
    FASTRNN_UNROLL
    for (int q = 0; q < kDepth / kQuad; ++q) {
      const Quad quad = operand.quads[quad_index(q)];
      FASTRNN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        FASTRNN_UNROLL
        for (int i = 0; i < kQuad; ++i)
          sums[r][q % kChains] += weights_[r][q * kQuad + i] * quad.values[i];
      }
    }
    Value sum = 0;
    FASTRNN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FASTRNN_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sums[r][0] += sums[r][chain];
      sum = r == 0 ? sums[r][0] : sum + shuffle_xor(sums[r][0], r);
    }
    FASTRNN_UNROLL
    for (int mask = kRows; mask < kSplit; mask *= 2) sum += shuffle_xor(sum, mask);
    result[0] = sum;
  }

  Exchange channel;

 private:
  static FASTRNN_DEVICE int part() { return thread_index() % kSplit; }
  static FASTRNN_DEVICE int quad_index(int q) { return q * kSplit + part(); }

  Value weights_[kRows][kDepth];
};

}  // namespace fastrnn::cuda
