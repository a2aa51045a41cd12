// A thread's share of w_hh: how it is read, and where it stays.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Reads a patch of the matrix of a step's product, where [unit][source] is what the operand of
// `source` is multiplied by on its way to a sum of `unit`. Backward, that is w_hh transposed.
// The patch starts at multiples of its sizes, which are at most `kWeightRun`. It is zero past the
// last unit.
template <bool kBackward, class S, int kUnits, int kSources>
FASTRNN_DEVICE void read_weights(S (&patch)[kUnits][kSources], const Recurrence<S>& layer, int gate,
                                 int unit, int source) {
  constexpr int kRows = kBackward ? kSources : kUnits, kColumns = kBackward ? kUnits : kSources;
  const int first_row = kBackward ? source : unit, column = kBackward ? unit : source;
  FASTRNN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const unsigned at = (gate * layer.units + first_row + row) * layer.w_hh_stride + column;
    Pack<S, kColumns> run{};
    if (first_row + row < layer.units && column < layer.units)
      run = *reinterpret_cast<const Pack<S, kColumns>*>(layer.w_hh + at);
    FASTRNN_UNROLL
    for (int i = 0; i < kColumns; ++i) (kBackward ? patch[i][row] : patch[row][i]) = run.values[i];
  }
}

// `kCount` items of 16 bytes, in registers but for `kParked` in shared memory. Every index must be
// known at compile time, once loops are unrolled.
template <class Item, int kCount, int kParked, int kThreads>
class Resident {
 public:
  // A thread touches only its own, so there is nothing to synchronise.
  struct Shared {
    Item items[kParked > 0 ? kParked * kThreads : 1];
  };

  FASTRNN_DEVICE explicit Resident(Shared& shared) : parked_(shared.items + thread_index()) {}

  FASTRNN_DEVICE void set(int index, Item item) {
    if (parked_before(index + 1) > parked_before(index)) {
      parked_[parked_before(index) * kThreads] = item;
    } else {
      held_[index - parked_before(index)] = item;
    }
  }

  FASTRNN_DEVICE Item operator[](int index) const {
    if (parked_before(index + 1) > parked_before(index))
      return parked_[parked_before(index) * kThreads];
    return held_[index - parked_before(index)];
  }

 private:
  // They are spread evenly, so that their loads overlap the arithmetic on the others.
  static FASTRNN_DEVICE int parked_before(int index) { return index * kParked / kCount; }

  Item* parked_;
  Item held_[kCount - kParked];
};

}  // namespace fastrnn::cuda
