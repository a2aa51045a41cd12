// Walks a group of runs through time, a block of whole steps at a time.
#pragma once

#include "runtime/memory.h"
#include "schedule.h"

namespace fastrnn {

struct Step {
  Index number;
  Index row;        // Its first row, counted from the block's.
  Index runs;       // How many of the group's runs have this step.
  Index next_runs;  // The same for the step that the walk visits next.
};

// Where a row lies in the caller's arrays.
struct Position {
  Index time, sequence;
};

// Rows lie in order of time whichever way the walk goes, so every pass numbers them alike.
class BlockWalk {
 public:
  // `capacity` is in rows, and at least the size of a group.
  BlockWalk(Arena& arena, Index capacity)
      : capacity_(capacity),
        steps_(arena.take<Step>(capacity)),
        positions_(arena.take<Position>(capacity)) {}

  void start(const Schedule& schedule, const Group& group, bool descending);

  // Moves to the next block, if there is one.
  bool advance();

  Index first_row() const { return first_row_; }  // Counted from the group's.
  Index rows() const { return rows_; }
  bool is_first() const { return rows_done_ == rows_; }
  const Position* positions() const { return positions_; }

  // The block's steps, in the order of the walk.
  const Step* begin() const { return steps_; }
  const Step* end() const { return steps_ + step_count_; }

 private:
  void count_runs();

  Index capacity_;
  Step* steps_;
  Position* positions_;

  const Schedule* schedule_ = nullptr;
  Group group_{};
  bool descending_ = false;
  Index next_step_ = 0, next_runs_ = 0, rows_done_ = 0;
  Index step_count_ = 0, first_row_ = 0, rows_ = 0;
};

}  // namespace fastrnn
