// Reduces lengths, masks and resets to runs: strands of counted steps that depend on nothing else.
//
// A reset ends one run and starts another, and a masked step is simply absent, so kernels know of
// neither. Runs are sorted longest first and dealt into groups. Step s of a group then concerns a
// prefix of its runs, and the group's rows are numbered step by step with no padding between them.
#pragma once

#include <cstdint>
#include <vector>

#include "core/batch.h"

namespace fastrnn {

struct Run {
  Index sequence;
  Index first, length;  // In the sequence's steps or, with a mask, in the list of counted steps.
  bool opens, closes;   // Whether it is its sequence's first run, and its last.
  bool after_reset;

  // Whether a layer starts the sequence here, and whether the given state then applies.
  bool enters(bool reverse) const { return reverse ? closes : opens; }
  bool takes_state(bool reverse) const { return enters(reverse) && (reverse || !after_reset); }
  bool leaves(bool reverse) const { return enters(!reverse); }
};

struct Group {
  const Run* listed;  // Null for whole sequences that follow each other, which need no list.
  Run first;
  Index size;
  Index first_row, rows;

  Run run(Index i) const {
    return listed ? listed[i] : Run{first.sequence + i, 0, first.length, true, true, false};
  }
};

// Where a row lies in the caller's arrays.
struct Position {
  Index time, sequence;
};

// Steps of one sequence that do not count.
struct Gap {
  Index sequence;
  Range steps;
};

class Schedule {
 public:
  Schedule(const Batch& batch, const Steps& counted);
  Schedule(Schedule&&) = default;  // Not copyable: groups point into it.
  Schedule& operator=(Schedule&&) = default;

  // Gives each team about as many rows, in groups of at most `group_size` runs.
  void deal(int teams, Index group_size);

  Index steps() const { return steps_; }
  Index sequences() const { return sequences_; }
  Index runs() const { return runs_.empty() ? sequences_ : runs_.size(); }
  Index rows() const { return rows_; }
  Index longest() const { return longest_; }
  const Index* step_rows() const { return step_rows_.empty() ? nullptr : step_rows_.data(); }
  const std::vector<Gap>& gaps() const { return gaps_; }
  const std::vector<Group>& groups(int team) const { return groups_[team]; }

  // Whether the group is the whole batch and every step counts, so that row t * B + b is (t, b).
  bool is_whole(const Group& group) const {
    return group.size == sequences_ && runs() == sequences_ && rows_ == steps_ * sequences_;
  }

  // The positions of one step of a group's first `runs` runs.
  void locate(const Group group, Index step, Index runs, Position* positions) const {
    for (Index i = 0; i < runs; ++i)
      positions[i] = {group.run(i).first + step, group.run(i).sequence};
    if (times_.empty()) return;
    for (Index i = 0; i < runs; ++i) positions[i].time = times_[positions[i].time];
  }

 private:
  void add_packed(const Batch& batch, const Steps& counted);
  void add_sequence(const Steps& counted, Index sequence);
  void add_episodes(const Steps& counted, Index sequence, Index length);
  void add_groups(Range runs, Index group_size);

  Index steps_, sequences_, rows_ = 0, longest_ = 0, dealt_rows_ = 0;
  std::vector<Run> runs_;  // Empty if each is a whole sequence.
  std::vector<Index> times_, step_rows_;
  std::vector<Gap> gaps_;
  std::vector<std::vector<Group>> groups_;
};

}  // namespace fastrnn
