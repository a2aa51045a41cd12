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

struct ScheduleInputs {
  Schedule schedule;
  bool has_extents;  // From the host's lengths.
  const std::int64_t* lengths;
  const std::uint8_t *mask, *reset;  // For each row.
};

// A warp writes the flags of a sequence's first `length` steps, and returns its extent. Each lane
// takes one step at a time, and each word has a bit for each lane.
FASTRNN_DEVICE int write_flags(const Schedule& schedule, const std::uint8_t* mask,
                               const std::uint8_t* reset, int sequence, int length) {
  const auto row_of = [&](Index t) {
    return schedule.first_row(sequence) + t * schedule.rows_per_step;
  };
  const auto flags_of = [&](Index t) -> std::uint8_t& { return schedule.flags[row_of(t)]; };
  const auto first_of = [](std::uint32_t steps) { return steps & -steps; };
  const int lane = thread_index() % kWarp;
  int last_counted = -1;
  bool reset_waits = false;
  for (Index first = 0; first < length; first += kWarp) {
    const Index t = first + lane, at = row_of(t);
    const bool counts = t < length && (!mask || mask[at]);
    const std::uint32_t counted = lanes_where(counts);
    const std::uint32_t resets = lanes_where(t < length && reset && reset[at]) | reset_waits;
    // The carry of an addition takes a reset over the steps that do not count.
    const std::uint64_t carried = std::uint64_t{~counted} + (resets & ~counted);
    const std::uint32_t restarts = (static_cast<std::uint32_t>(carried) | resets) & counted;
    reset_waits = carried >> kWarp;
    // In reverse, a step restarts if the next counted one does so going forward.
    const Flags flags = kCounts | (restarts >> lane & 1 ? +kRestartsForward : 0) |
                        (restarts & first_of(counted & ~1u << lane) ? +kRestartsReversed : 0);
    if (t < length) flags_of(t) = counts ? flags : 0;
    if ((restarts & first_of(counted)) && last_counted % kWarp == lane)
      flags_of(last_counted) |= kRestartsReversed;
    if (counted) last_counted = static_cast<int>(first) + last_lane_of(counted);
  }
  return last_counted + 1;
}

// One warp for each sequence.
static FASTRNN_KERNEL(kPlainThreads) make_schedule(FASTRNN_ARGUMENT ScheduleInputs given) {
  const Schedule& schedule = given.schedule;
  if (element_index() / kWarp >= schedule.sequences) return;
  const int sequence = static_cast<int>(element_index() / kWarp);
  std::int64_t length = given.has_extents ? schedule.extents[sequence] : schedule.steps;
  if (given.lengths) length = given.lengths[sequence];
  const bool valid = length >= 0 && length <= schedule.steps;
  int extent = valid ? static_cast<int>(length) : schedule.steps;
  // Every step of an invalid sequence counts, and none restarts, so its NaN reaches them all.
  const std::uint8_t* const mask = valid ? given.mask : nullptr;
  const std::uint8_t* const reset = valid ? given.reset : nullptr;
  if (schedule.flags) extent = write_flags(schedule, mask, reset, sequence, extent);
  if (thread_index() % kWarp == 0) schedule.extents[sequence] = valid ? extent : Schedule::kInvalid;
}

}  // namespace fastrnn::cuda
