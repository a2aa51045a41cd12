// Room for what one stage hands to the next: all the rows of the group that a team is working on.
#pragma once

#include <algorithm>

#include "cpu/job.h"

namespace fastrnn {

template <class T>
class Handover {
 public:
  Handover() = default;
  Handover(Arena& arena, const Job& job, int team) {
    Index rows = 0, widths[2] = {};
    for (const Group& group : job.schedule.groups(team)) rows = std::max(rows, group.rows);
    for (const Pass& pass : job.network.passes()) {
      Index& width = widths[pass.stage % 2];
      if (pass.stage > 0) width = std::max(width, job.network.layers()[pass.layers.begin].inputs);
    }
    for (int i = 0; i < 2; ++i) sides_[i] = arena.take_matrix<T>(rows, widths[i]);
  }

  // The rows between a stage and the one below. Neighbouring stages never share memory.
  Matrix<T> below(Index stage) const { return sides_[stage % 2]; }

 private:
  Matrix<T> sides_[2];
};

}  // namespace fastrnn
