// The weights' gradients over a loop of steps. Each backward pass adds its few rows to one block,
// and only a full block is multiplied, as a block of a long sequence is.
#pragma once

#include <vector>

#include "cpu/engine/weight_sums.h"

namespace fastrnn::FASTRNN_ISA {

// Where a layer's rows wait. What no wanted gradient needs is empty.
template <class T>
struct WaitingRows {
  Matrix<T> dsums, dh;
  Panels<T> operands[kOperands];
};

template <class T>
class DeferredSums final : public DeferredRows {
 public:
  DeferredSums(Isa isa, const Model& model, std::vector<WeightArrays> gradients)
      : DeferredRows(isa, model, std::move(gradients)) {
    totals_memory_ = Arena::allocate([&](Arena& arena) {
      totals_.clear();
      for (const Layer& layer : network.layers())
        totals_.emplace_back(arena, layer, Weights<Stored<T>>(results[totals_.size()]), false);
    });
  }

  const WaitingRows<T>& waiting(Index layer) const { return waiting_[layer]; }
  Index first_new_row() const { return first_new_row_; }

  void make_room(Index rows, Host& host) override {
    if (rows_ > 0 && rows_ + rows > capacity_) multiply_block(host);
    if (rows > capacity_) lay_out(std::max(rows, kBlockRows));
    first_new_row_ = rows_, rows_ += rows;
  }

  void finish(Host& host) override {
    if (capacity_ == 0) lay_out(1);
    multiply_block(host);
    for (std::size_t i = 0; i < totals_.size(); ++i)
      totals_[i].bias.write(network.layers()[i], Weights<Stored<T>>(results[i]));
  }

 private:
  // Enough to pay for reading and writing the totals.
  static constexpr Index kBlockRows = 384;

  void lay_out(Index capacity) {
    capacity_ = 0;  // In case memory runs out.
    block_memory_ = Arena::allocate([&](Arena& arena) {
      waiting_.clear();
      for (const Layer& layer : network.layers()) {
        const WeightSums<T>& totals = totals_[waiting_.size()];
        const auto panels = [&](Operand operand, Index width) {
          return totals.matrices[operand] ? take_panels<T>(arena, capacity, width) : Panels<T>{};
        };
        const auto rows = [&](Index width) {
          return width > 0 ? arena.take_matrix<T>(capacity, spread_stride<T>(width)) : Matrix<T>{};
        };
        waiting_.push_back({rows(room_for_sums<T>(layer)),
                            rows(layer.projects * layer.outputs),
                            {panels(kInputs, layer.inputs), panels(kPreviousStates, layer.outputs),
                             panels(kInnerOperands, layer.units)}});
      }
    });
    capacity_ = capacity;
  }

  void multiply_block(Host& host) {
    const auto add_share = [&](Worker& worker) {
      Arena none;
      Prefetcher idle(none, 0);
      for (std::size_t i = 0; i < totals_.size(); ++i) {
        const WaitingRows<T>& block = waiting_[i];
        totals_[i].add(network.layers()[i], {block.dsums, block.dh, rows_}, worker.team, is_first_,
                       idle, nullptr, [&](Operand operand) {
                         return OperandRows<T>{block.operands[operand], {0, rows_}};
                       });
      }
    };
    // Writing a total takes as long as multiplying by some rows does.
    constexpr double kRowsForWriting = 16, kMultiplyAddsPerThread = 1 << 20;
    const double shares =
        network.weight_count() * (rows_ + kRowsForWriting) / kMultiplyAddsPerThread;
    run_in_shares(shares, host, add_share);
    rows_ = 0, is_first_ = false;
  }

  std::vector<WeightSums<T>> totals_;
  std::vector<WaitingRows<T>> waiting_;
  Buffer totals_memory_, block_memory_;
  Index capacity_ = 0, rows_ = 0, first_new_row_ = 0;
  bool is_first_ = true;
};

}  // namespace fastrnn::FASTRNN_ISA
