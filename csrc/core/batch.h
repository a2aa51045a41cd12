// How a call's arrays are laid out over time, and which of their steps count.
#pragma once

#include <cstdint>

#include "core/array.h"

namespace fastrnn {

struct Batch {
  Index steps = 0, sequences = 0;
  Index rows = 0;  // Of an array over time.
  // With none of these, an array over time is [T, B, width]. Only the last two go together.
  bool batch_first = false;
  bool packed = false;     // PyTorch's layout: the counted rows, step after step.
  bool unbatched = false;  // One sequence, and no array has a B axis.
  bool one_step = false;   // No array has a T axis, and there is no `last`.

  // Of a mask. An array over time has its features after these.
  Sizes axes() const {
    if (one_step) return each_sequence();
    if (packed || unbatched) return {rows};
    return batch_first ? Sizes{sequences, steps} : Sizes{steps, sequences};
  }

  // The B axis, if there is one, after `before`.
  Sizes each_sequence(Sizes before = {}) const {
    return unbatched ? before : before.append(sequences);
  }

  // A packed array's view still lacks its `step_rows`.
  template <class T>
  Sequences<T> view(const Array& array) const {
    const Pointer<T> data = array.pointer<T>();
    const Index outer = array.strides[0], inner = array.strides[1];
    if (packed || one_step) return {data, sequences * outer, outer};
    if (unbatched) return {data, outer, outer};
    return {data, batch_first ? inner : outer, batch_first ? outer : inner};
  }
};

// At most one of `lengths` and `mask` is given, and `batch_sizes` only alone.
struct Steps {
  const std::int64_t* lengths = nullptr;  // [B], from 0 to T if they are on the host.
  bool lengths_on_host = true;
  Sequences<const std::uint8_t> mask{}, reset{};
  const std::int64_t* batch_sizes = nullptr;  // [T] on the host: the sequences that have each step.

  // For a packed batch, calls `body(sequence, length)`, longest first.
  template <class Body>
  void for_each_packed_length(const Batch& batch, Body body) const {
    for (Index sequence = 0, length = batch.steps; sequence < batch.sequences; ++sequence) {
      while (batch_sizes[length - 1] <= sequence) --length;
      body(sequence, length);
    }
  }
};

}  // namespace fastrnn
