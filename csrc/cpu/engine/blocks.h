// Walks a group of runs through time, a block of whole steps at a time.
#pragma once

#include <algorithm>

#include "cpu/plan/schedule.h"
#include "runtime/memory.h"

namespace fastrnn {

struct Step {
  Index number;
  Index row;        // Its first row, counted from the block's.
  Index runs;       // How many of the group's runs have this step.
  Index next_runs;  // The same for the step that the walk visits next.

  Index continuing() const { return std::min(runs, next_runs); }  // The runs that have both.
  bool is_odd() const { return number % 2; }
};

// Rows lie in order of time whichever way the walk goes, so every pass numbers them alike.
class Block {
 public:
  Block(Arena& arena, Index capacity)
      : steps_(arena.take<Step>(capacity)), positions_(arena.take<Position>(capacity)) {}

  Index rows = 0;
  Index first_row = 0;  // Counted from the group's.

  // The steps, in the order of the walk.
  const Step* begin() const { return steps_; }
  const Step* end() const { return steps_ + step_count_; }

  // B if the group is the whole batch with no padding, else 0.
  Index whole_batch() const { return schedule_->is_whole(*group_) ? group_->size : 0; }

  // Whether it is one step of sequences that follow each other, and where its first row then lies.
  bool is_slice() const { return step_count_ == 1 && !group_->listed; }
  Position corner() const { return {steps_->number, group_->first.sequence}; }

  // One for each row, worked out when first asked for.
  const Position* positions() const;

 private:
  friend class BlockWalk;

  Step* steps_;
  Position* positions_;
  Index step_count_ = 0;
  const Schedule* schedule_ = nullptr;
  const Group* group_ = nullptr;
  mutable bool located_ = false;
};

class BlockWalk {
 public:
  // `capacity` is in rows, and at least the size of a group.
  BlockWalk(Arena& arena, Index capacity)
      : capacity_(capacity), current_(arena, capacity), upcoming_(arena, capacity) {}

  void start(const Schedule& schedule, const Group& group, bool descending);

  // Moves to the next block, if there is one.
  bool advance();

  const Block& current() const { return current_; }
  const Block& upcoming() const { return upcoming_; }  // For prefetching. Empty at the end.

 private:
  void count_runs();
  void fill(Block& block);

  Index capacity_;
  Block current_, upcoming_;

  Group group_{};
  bool descending_ = false;
  Index next_step_ = 0, next_runs_ = 0, rows_done_ = 0;
};

}  // namespace fastrnn
