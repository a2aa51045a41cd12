// Which steps count, worked out on the GPU so that the host never waits for lengths or masks.
#pragma once

#include "kernels/numbers.cuh"
#include "runtime.h"

namespace fastrnn::cuda {

constexpr int kPlainThreads = 256;  // For kernels with one thread to an element.

inline Grid plain_grid(Index elements, int rows = 1) {
  return {ceil_div(elements, kPlainThreads), rows, kPlainThreads};
}

FASTRNN_DEVICE Index element_index() {
  return Index{block_index()} * kPlainThreads + thread_index();
}

using Flags = unsigned;
enum StepFlag : Flags { kCounts = 1, kRestartsForward = 2, kRestartsReversed = 4 };

using Row = unsigned;  // 32 bits make an address one multiply-add.

struct Position {
  int t, sequence;
};

// Every array over time has one row for each step and sequence, in the caller's order. For a packed
// batch it has one for each counted step, sequence after sequence, so that in every layout a lane
// moves by a fixed stride.
struct Schedule {
  static constexpr int kInvalid = -1;

  int steps, sequences;
  int rows_per_step;
  bool batch_first;
  int* extents;         // [B]: past the last counted step, or kInvalid. Null if all are T.
  std::uint8_t* flags;  // For each row. Null if every step within the extent simply counts.
  int* first_rows;      // [B + 1] for a packed batch, else null.

  FASTRNN_DEVICE bool is_invalid(int sequence) const {
    return extents && extents[sequence] == kInvalid;
  }
  FASTRNN_DEVICE int extent(int sequence) const {
    if (sequence >= sequences) return 0;
    return extents && !is_invalid(sequence) ? extents[sequence] : steps;
  }
  FASTRNN_DEVICE Row first_row(int sequence) const {
    return first_rows ? first_rows[sequence] : batch_first ? sequence * steps : sequence;
  }
  // For a step within the extent.
  FASTRNN_DEVICE Flags flags_at(Row row) const { return flags ? flags[row] : +kCounts; }

  FASTRNN_DEVICE Position position_of(int row) const {
    if (first_rows) {
      const int sequence = count_sequences([&](int b) { return first_rows[b + 1] <= row; });
      return {row - first_rows[sequence], sequence};
    }
    if (batch_first) return {row % steps, row / steps};
    return {row / sequences, row % sequences};
  }

  // In PyTorch's packed layout, the steps before t hold t rows of each sequence that is still
  // running and all the rows of the others.
  FASTRNN_DEVICE int packed_row(Position at) const {
    const int running = count_sequences([&](int b) { return extents[b] > at.t; });
    return running * at.t + (first_rows[sequences] - first_rows[running]) + at.sequence;
  }

 private:
  // `holds` must be true of some first sequences and of no others.
  template <class Holds>
  FASTRNN_DEVICE int count_sequences(Holds holds) const {
    int low = 0;
    for (int high = sequences; low < high;) {
      const int middle = low + (high - low) / 2;
      if (holds(middle)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// Numbers from the host travel as a kernel's argument, which needs no wait and survives in a graph.
struct HostNumbers {
  static constexpr int kMost = 960;

  int* to;
  int count;
  int values[kMost];
};

static FASTRNN_KERNEL(kPlainThreads) store_numbers(FASTRNN_ARGUMENT HostNumbers numbers) {
  const Index i = element_index();
  if (i < numbers.count) numbers.to[i] = numbers.values[i];
}

struct ScheduleInputs {
  Schedule schedule;
  bool has_extents;  // From `store_numbers`.
  const std::int64_t* lengths;
  const std::uint8_t *mask, *reset;  // [B, T]
};

// One thread for each sequence.
static FASTRNN_KERNEL(kPlainThreads) make_schedule(FASTRNN_ARGUMENT ScheduleInputs given) {
  const Schedule& schedule = given.schedule;
  const Index sequence = element_index();
  if (sequence >= schedule.sequences) return;
  std::int64_t length = given.has_extents ? schedule.extents[sequence] : schedule.steps;
  if (given.lengths) length = given.lengths[sequence];
  const bool valid = length >= 0 && length <= schedule.steps;
  if (!valid) length = schedule.steps;
  if (schedule.flags) {
    const Index first = sequence * schedule.steps;
    std::uint8_t* const flags = schedule.flags + schedule.first_row(sequence);
    const int stride = schedule.rows_per_step;
    int last_counted = -1;
    bool reset_waits = false;
    for (int t = 0; t < length; ++t) {
      const bool counts = !given.mask || given.mask[first + t];
      reset_waits |= given.reset && given.reset[first + t];
      flags[t * stride] = counts ? kCounts | reset_waits * kRestartsForward : 0;
      if (!counts) continue;
      if (reset_waits && last_counted >= 0) flags[last_counted * stride] |= kRestartsReversed;
      reset_waits = false;
      last_counted = t;
    }
    length = last_counted + 1;
  }
  schedule.extents[sequence] = valid ? static_cast<int>(length) : Schedule::kInvalid;
}

}  // namespace fastrnn::cuda
