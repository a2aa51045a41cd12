// Walks a group of runs through time, a block of whole steps at a time.
#pragma once

#include <algorithm>

#include "runtime/memory.h"
#include "schedule.h"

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
struct Block {
  Step* steps;  // In the order of the walk.
  Position* positions;
  Index step_count = 0, rows = 0;
  Index first_row = 0;  // Counted from the group's.
  bool is_first = false;

  const Step* begin() const { return steps; }
  const Step* end() const { return steps + step_count; }
};

class BlockWalk {
 public:
  // `capacity` is in rows, and at least the size of a group.
  BlockWalk(Arena& arena, Index capacity)
      : capacity_(capacity),
        current_{arena.take<Step>(capacity), arena.take<Position>(capacity)},
        upcoming_{arena.take<Step>(capacity), arena.take<Position>(capacity)} {}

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

  const Schedule* schedule_ = nullptr;
  Group group_{};
  bool descending_ = false;
  Index next_step_ = 0, next_runs_ = 0, rows_done_ = 0;
};

}  // namespace fastrnn
