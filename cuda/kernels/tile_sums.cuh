// A warp's products of tiles of 16 rows of weights with the operands of eight sequences.
#pragma once

#include "kernels/numbers.cuh"
#include "platform/tensor_cores.cuh"

namespace fastrnn::cuda {

// Weights, operands and totals are spread over the lanes as `multiply_tile` says. A lane's quad of
// operands is its `b` for two such products.
template <class S, int kTiles>
class TileSums {
  using Term = std::conditional_t<std::is_same_v<S, float>, TensorFloat, S>;

  static constexpr bool kIsSplit = std::is_same_v<S, float> && kTensorCoresTake<Term>;
  // Two products in a row that add to the same sums would wait for each other.
  static constexpr int kChains = !kIsSplit && kTensorCoresTake<Term> && kTiles <= 2 ? 2 : 1;

 public:
  // A word of weights, in the form in which `add` takes it. In float32 its leading bits are the
  // nearest TensorFloat, and the others are the rest plus `kHalfway`.
  static FASTRNN_DEVICE std::uint32_t encode(std::uint32_t word) {
    if (!kIsSplit) return word;
    const std::uint32_t nearest = (word + kHalfway) & ~kDroppedBits;
    const float encoded = from_bits(nearest | kHalfway) + (from_bits(word) - from_bits(nearest));
    return to_bits(isfinite(encoded) ? encoded : from_bits(word));
  }

  // `weights(tile, k)` is the `a` of the k-th product.
  template <class Weights>
  FASTRNN_DEVICE void add(Weights weights, const Quad& operands) {
    if constexpr (!kTensorCoresTake<Term>) {
      add_by_shuffles(weights, operands.values);
    } else if constexpr (kIsSplit) {
      add_in_parts(weights, operands.values);
    } else {
      FASTRNN_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int k = i / kTiles, tile = i % kTiles;
        multiply_tile<S>(sums_[k % kChains * kTiles + tile], weights(tile, k).values,
                         {operands.values[2 * k], operands.values[2 * k + 1]});
      }
    }
  }

  // For a side path. If only later code used the sums, the assembler would put off their additions
  // until then, and keep every term in a register.
  FASTRNN_DEVICE void settle() {
    FASTRNN_UNROLL
    for (int i = 0; std::is_same_v<S, float> && i < 4 * kTiles; ++i)
      sums_[i / 4][i % 4] = settled(sums_[i / 4][i % 4]);
  }

  FASTRNN_DEVICE float total(int tile, int i) const {
    return kChains == 1 ? sums_[tile][i] : sums_[tile][i] + sums_[kTiles + tile][i];
  }

 private:
  static constexpr std::uint32_t kDroppedBits = 0x1fff, kHalfway = 0x1000;  // Of a TensorFloat.

  // What the tensor cores do not read of a value, less `kBias`. It is exact.
  template <std::uint32_t kBias = 0>
  static FASTRNN_DEVICE std::uint32_t rest_of(std::uint32_t bits) {
    return to_bits(from_bits(bits) - from_bits(mask_and_set<~kDroppedBits, kBias>(bits)));
  }

  // TensorFloats have float32's range, so terms of any size keep their digits. Two of them hold 23
  // bits of a weight, and three hold all of an operand. Weights are split afresh in each step: that
  // fits between the products, and both parts would not fit in the registers.
  template <class Weights>
  FASTRNN_DEVICE void add_in_parts(Weights weights, const std::uint32_t (&operands)[4]) {
    // An infinity enters only the leading product. In the others it would make NaN.
    std::uint32_t whole[2][2], finite[2][2], middle[2][2], low[2][2];
    FASTRNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int k = i / 2, j = i % 2;
      whole[k][j] = operands[i];
      finite[k][j] = isfinite(from_bits(operands[i])) ? operands[i] : 0;
      low[k][j] = rest_of(middle[k][j] = rest_of(finite[k][j]));
    }
    FASTRNN_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      // Tensor cores truncate, so a chain is short and has its large products last.
      const Quad leading[] = {weights(tile, 0), weights(tile, 1)};
      float chain[4] = {};
      FASTRNN_UNROLL
      for (int k = 0; k < 2; ++k) {
        std::uint32_t trailing[4];
        FASTRNN_UNROLL
        for (int j = 0; j < 4; ++j) trailing[j] = rest_of<kHalfway>(pinned(leading[k].values[j]));
        multiply_tile<Term>(chain, leading[k].values, low[k]);
        multiply_tile<Term>(chain, leading[k].values, middle[k]);
        multiply_tile<Term>(chain, trailing, finite[k]);
      }
      FASTRNN_UNROLL
      for (int k = 0; k < 2; ++k) multiply_tile<Term>(chain, leading[k].values, whole[k]);
      FASTRNN_UNROLL
      for (int i = 0; i < 4; ++i) sums_[tile][i] = pinned(sums_[tile][i] + chain[i]);
    }
  }

  // For float32 on sm_75, by multiply-adds. In each round a lane applies its weights to the
  // operands of two sequences, and passes the sums to the lane that holds their totals.
  template <class Weights>
  FASTRNN_DEVICE void add_by_shuffles(Weights weights, const std::uint32_t (&operands)[4]) {
    static_assert(std::is_same_v<S, float>);
    const int column = thread_index() % 4;
    FASTRNN_UNROLL
    for (int round = 0; round < 4; ++round) {
      float partial[kTiles][4] = {};
      FASTRNN_UNROLL
      for (int word = 0; word < 4; ++word) {
        const int owner = (column ^ round) * 8 + column;
        const float operand = from_bits(operands[word]);
        const float pair[] = {shuffle_from(operand, owner), shuffle_from(operand, owner + 4)};
        FASTRNN_UNROLL
        for (int i = 0; i < 4 * kTiles; ++i) {
          const std::uint32_t weight = weights(i / 4, word / 2).values[word % 2 * 2 + i / 2 % 2];
          partial[i / 4][i % 4] += from_bits(weight) * pair[i % 2];
        }
      }
      FASTRNN_UNROLL
      for (int i = 0; i < 4 * kTiles; ++i) {
        const float own = partial[i / 4][i % 4];
        float& sum = sums_[i / 4][i % 4];
        sum = pinned(sum + (round == 0 ? own : shuffle_xor(own, round)));
      }
    }
  }

  float sums_[kChains * kTiles][4] = {};
};

}  // namespace fastrnn::cuda
