// A thread's share of the weights. What its registers cannot hold lives in shared memory.
#pragma once

#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

// `kCount` packs of 16 bytes. Every index must be known at compile time, once loops are unrolled.
template <class T, int kCount, int kMostRegisters, int kThreads>
class Resident {
  static constexpr int kValues = 16 / sizeof(T), kMostHeld = kMostRegisters / 4;
  static constexpr int kHeld = kCount < kMostHeld ? kCount : kMostHeld, kParked = kCount - kHeld;

 public:
  using Item = Pack<T, kValues>;

  // A thread touches only its own, so there is nothing to synchronise.
  struct Shared {
    Item items[kParked > 0 ? kParked * kThreads : 1];
  };

  FASTRNN_DEVICE explicit Resident(Shared& shared) : parked_(shared.items + thread_index()) {}

  FASTRNN_DEVICE void set(int index, int position, T value) {
    if (parked_before(index + 1) > parked_before(index)) {
      parked_[parked_before(index) * kThreads].values[position] = value;
    } else {
      held_[index - parked_before(index)].values[position] = value;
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
  Item held_[kHeld];
};

}  // namespace fastrnn::cuda
