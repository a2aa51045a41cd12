#include "cpu/blocks.h"

namespace fastrnn {

void BlockWalk::start(const Schedule& schedule, const Group& group, bool descending) {
  schedule_ = &schedule;
  group_ = group;
  descending_ = descending;
  next_step_ = descending ? group.runs[0].length - 1 : 0;
  next_runs_ = rows_done_ = 0;
  count_runs();
}

void BlockWalk::count_runs() {
  while (next_runs_ < group_.size && group_.runs[next_runs_].length > next_step_) ++next_runs_;
  while (next_runs_ > 0 && group_.runs[next_runs_ - 1].length <= next_step_) --next_runs_;
  if (next_step_ < 0) next_runs_ = 0;
}

bool BlockWalk::advance() {
  step_count_ = rows_ = 0;
  while (next_runs_ > 0 && rows_ + next_runs_ <= capacity_) {
    Step& step = steps_[step_count_++];
    step = {next_step_, rows_, next_runs_, 0};
    rows_ += next_runs_;
    next_step_ += descending_ ? -1 : 1;
    count_runs();
    step.next_runs = next_runs_;
  }
  first_row_ = descending_ ? group_.rows - rows_done_ - rows_ : rows_done_;
  rows_done_ += rows_;
  for (Step* step = steps_; step != end(); ++step) {
    if (descending_) step->row = rows_ - step->row - step->runs;
    const Index number = step->number, runs = step->runs;
    Position* positions = positions_ + step->row;
    for (Index i = 0; i < runs; ++i) {
      positions[i] = {schedule_->time(group_.runs[i], number), group_.runs[i].sequence};
    }
  }
  return rows_ > 0;
}

}  // namespace fastrnn
