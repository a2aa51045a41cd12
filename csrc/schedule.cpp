#include "schedule.h"

#include <algorithm>

#include "cpu/tiling.h"

namespace fastrnn {

Schedule::Schedule(const Batch& batch) : steps_(batch.steps), sequences_(batch.sequences) {
  runs_.reserve(sequences_);
  for (Index sequence = 0; sequence < sequences_; ++sequence) add_sequence(batch, sequence);
  for (const Run& run : runs_) {
    rows_ += run.length;
    longest_ = std::max(longest_, run.length);
  }
  const auto longer = [](const Run& a, const Run& b) { return a.length > b.length; };
  if (!std::is_sorted(runs_.begin(), runs_.end(), longer)) {
    std::stable_sort(runs_.begin(), runs_.end(), longer);
  }
}

void Schedule::add_sequence(const Batch& batch, Index sequence) {
  const Index length = batch.lengths ? batch.lengths[sequence] : steps_;
  Run run{sequence, static_cast<Index>(times_.size()), 0, true, false, false};
  if (!batch.mask && !batch.reset) run.length = length;
  bool reset_waits = false;
  for (Index t = run.length; t < length; ++t) {
    reset_waits |= batch.reset && batch.reset[sequence][t];
    if (batch.mask && !batch.mask[sequence][t]) {
      if (t == 0 || batch.mask[sequence][t - 1]) gaps_.push_back({sequence, {t, t}});
      ++gaps_.back().steps.end;
      continue;
    }
    if (reset_waits && run.length > 0) {
      runs_.push_back(run);
      run.first += run.length;
      run.length = 0;
      run.opens = false;
    }
    run.after_reset |= reset_waits;
    reset_waits = false;
    ++run.length;
    if (batch.mask) times_.push_back(t);
  }
  run.closes = true;
  runs_.push_back(run);
  if (length < steps_) gaps_.push_back({sequence, {length, steps_}});
}

void Schedule::deal(int teams, Index group_size) {
  std::vector<Index> hand_sizes{runs()};
  if (teams > 1) {
    // The longest run left goes to the team with the fewest rows.
    std::vector<std::vector<Run>> hands(teams);
    std::vector<Index> loads(teams);
    for (const Run& run : runs_) {
      const auto lightest = std::min_element(loads.begin(), loads.end());
      *lightest += run.length;
      hands[lightest - loads.begin()].push_back(run);
    }
    runs_.clear();
    hand_sizes.clear();
    for (const auto& hand : hands) {
      runs_.insert(runs_.end(), hand.begin(), hand.end());
      hand_sizes.push_back(hand.size());
    }
  }
  const Run* next = runs_.data();
  Index row = 0;
  for (Index left : hand_sizes) {
    auto& groups = groups_.emplace_back();
    while (left > 0) {
      const Index even = ceil_div(left, ceil_div(left, group_size));
      Group group{next, std::min({round_up(even, kTileRows), group_size, left}), row, 0};
      for (Index i = 0; i < group.size; ++i) group.rows += next++->length;
      groups.push_back(group);
      row += group.rows;
      left -= group.size;
    }
  }
}

}  // namespace fastrnn
