#include "cpu/engine/blocks.h"

#include <utility>

namespace fastrnn {

void BlockWalk::start(const Schedule& schedule, const Group& group, bool descending) {
  for (Block* block : {&current_, &upcoming_}) block->schedule_ = &schedule, block->group_ = &group;
  group_ = group;
  descending_ = descending;
  next_step_ = descending ? group.first.length - 1 : 0;
  next_runs_ = rows_done_ = 0;
  count_runs();
  fill(upcoming_);
}

bool BlockWalk::advance() {
  std::swap(current_, upcoming_);
  fill(upcoming_);
  return current_.rows > 0;
}

void BlockWalk::count_runs() {
  if (const Run* const runs = group_.listed) {
    while (next_runs_ < group_.size && runs[next_runs_].length > next_step_) ++next_runs_;
    while (next_runs_ > 0 && runs[next_runs_ - 1].length <= next_step_) --next_runs_;
  } else {
    next_runs_ = next_step_ < group_.first.length ? group_.size : 0;
  }
  if (next_step_ < 0) next_runs_ = 0;
}

void BlockWalk::fill(Block& block) {
  Step* end = block.steps_;
  Index rows = 0;
  for (; next_runs_ > 0 && rows + next_runs_ <= capacity_; ++end) {
    *end = {next_step_, rows, next_runs_, 0};
    rows += next_runs_;
    next_step_ += descending_ ? -1 : 1;
    count_runs();
    end->next_runs = next_runs_;
  }
  block.step_count_ = end - block.steps_;
  block.rows = rows;
  block.first_row = descending_ ? group_.rows - rows_done_ - rows : rows_done_;
  rows_done_ += rows;
  block.located_ = false;
  for (Step* step = block.steps_; descending_ && step != end; ++step)
    step->row = rows - step->row - step->runs;
}

const Position* Block::positions() const {
  if (located_) return positions_;
  for (const Step& step : *this)
    schedule_->locate(*group_, step.number, step.runs, positions_ + step.row);
  located_ = true;
  return positions_;
}

}  // namespace fastrnn
