// A thread's share of w_hh: how it is read, and where it stays.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Reads patches of the matrix of a step's product, where [unit][source] is what the operand of
// `source` is multiplied by on its way to a sum of `unit`. Backward, that is w_hh transposed.
template <class S, bool kBackward, bool kIsAligned>
struct WeightReader {
  const Recurrence<S>& layer;

  // The patch starts at multiples of its sizes. It is zero past the last unit.
  template <int kUnits, int kSources>
  FASTRNN_DEVICE void read(S (&patch)[kUnits][kSources], int gate, int unit, int source) const {
    constexpr int kRows = kBackward ? kSources : kUnits, kColumns = kBackward ? kUnits : kSources;
    FASTRNN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto run =
          read_run<kColumns>(gate, (kBackward ? source : unit) + row, kBackward ? unit : source);
      FASTRNN_UNROLL
      for (int i = 0; i < kColumns; ++i) (kBackward ? patch[i][row] : patch[row][i]) = run.values[i];
    }
  }

 private:
  template <int kCount>
  FASTRNN_DEVICE Pack<S, kCount> read_run(int gate, int row, int column) const {
    Pack<S, kCount> run{};
    const int units = layer.units;
    const S* const from = layer.w_hh + ((gate * units + row) * units + column);
    if constexpr (kIsAligned) {
      if (row < units && column < units) run = *reinterpret_cast<const Pack<S, kCount>*>(from);
    } else {
      FASTRNN_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (row < units && column + i < units) run.values[i] = from[i];
      }
    }
    return run;
  }
};

// Calls `body` with a reader: one that loads up to four weights at once, if w_hh's rows allow it.
template <bool kBackward, class S, class Body>
FASTRNN_DEVICE void with_weight_reader(const Recurrence<S>& layer, Body body) {
  if ((reinterpret_cast<std::uintptr_t>(layer.w_hh) / sizeof(S) | layer.units) % 4 == 0) {
    body(WeightReader<S, kBackward, true>{layer});
  } else {
    body(WeightReader<S, kBackward, false>{layer});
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
