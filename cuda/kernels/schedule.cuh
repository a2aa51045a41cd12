// Which steps count, worked out on the GPU so that the host never waits for lengths or masks.
#pragma once

#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

constexpr int kPlainThreads = 256;  // For kernels with one thread to an element.

FASTRNN_DEVICE Index element_index() {
  return Index{block_index()} * kPlainThreads + thread_index();
}

enum StepFlag : std::uint8_t { kCounts = 1, kRestartsForward = 2, kRestartsReversed = 4 };

// Every array over time has one row for each step and sequence, in the caller's order.
struct Schedule {
  static constexpr int kInvalid = -1;

  int steps, sequences;
  bool batch_first;
  int* extents;         // [B]: past the last counted step, or kInvalid. Null if all are T.
  std::uint8_t* flags;  // [B, T]. Null if every step within the extent simply counts.

  FASTRNN_DEVICE bool is_invalid(int sequence) const {
    return extents && extents[sequence] == kInvalid;
  }
  FASTRNN_DEVICE int extent(int sequence) const {
    if (sequence >= sequences) return 0;
    return extents && !is_invalid(sequence) ? extents[sequence] : steps;
  }
  // For a step within the extent.
  FASTRNN_DEVICE std::uint8_t flags_at(int t, int sequence) const {
    return flags ? flags[Index{sequence} * steps + t] : std::uint8_t{kCounts};
  }
  FASTRNN_DEVICE bool counts(Index row) const {
    const int t = batch_first ? row % steps : row / sequences;
    const int sequence = batch_first ? row / steps : row % sequences;
    return t < extent(sequence) && (flags_at(t, sequence) & kCounts);
  }
};

// Lengths from the host travel as a kernel's argument, which needs no wait and survives in a graph.
struct HostLengths {
  static constexpr int kMost = 960;

  int* extents;
  int count;
  int values[kMost];
};

static FASTRNN_KERNEL(kPlainThreads) store_lengths(FASTRNN_ARGUMENT HostLengths lengths) {
  const Index i = element_index();
  if (i < lengths.count) lengths.extents[i] = lengths.values[i];
}

struct ScheduleInputs {
  Schedule schedule;
  bool has_extents;  // From `store_lengths`.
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
    std::uint8_t* const flags = schedule.flags + first;
    int last_counted = -1;
    bool reset_waits = false;
    for (int t = 0; t < length; ++t) {
      const bool counts = !given.mask || given.mask[first + t];
      reset_waits |= given.reset && given.reset[first + t];
      flags[t] = counts ? kCounts | (reset_waits ? kRestartsForward : 0) : 0;
      if (!counts) continue;
      if (reset_waits && last_counted >= 0) flags[last_counted] |= kRestartsReversed;
      reset_waits = false;
      last_counted = t;
    }
    length = last_counted + 1;
  }
  schedule.extents[sequence] = valid ? static_cast<int>(length) : Schedule::kInvalid;
}

}  // namespace fastrnn::cuda
