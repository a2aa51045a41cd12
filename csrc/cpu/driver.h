// The outer loop that both engines share: threads to teams, teams to groups.
#pragma once

#include <vector>

#include "call.h"
#include "cpu/blocks.h"
#include "cpu/prefetch.h"
#include "runtime/threads.h"

namespace fastrnn {

// One thread's view of the group that its team is working on.
struct Cursor {
  Team& team;
  int team_index;
  const Group& group;
  BlockWalk& walk;
  Prefetcher& prefetcher;

  const Block& block() const { return walk.current(); }
};

class Driver {
 public:
  void lay_out(Arena& arena, const Job& job) {
    const Index block_rows = job.plan.block_rows;
    job_ = &job;
    threads_.clear();
    // Enough for every row of x and y, and of a few layers' tape.
    const Index spans = job.plan.prefetch ? 4 * block_rows : 0;
    for (int thread = 0; thread < job.plan.teams * job.plan.members; ++thread) {
      threads_.push_back({BlockWalk(arena, block_rows), Prefetcher(arena, spans)});
    }
  }

  // Every thread calls `before(everyone)`, `each(cursor)` for its team's groups, then `after(everyone)`.
  template <class Before, class Each, class After>
  void run(Before before, Each each, After after) const {
    const auto body = [&](Worker& worker) {
      before(worker.everyone);
      auto [walk, prefetcher] = threads_[worker.everyone.member()];
      for (int team = worker.first_job; team < job_->plan.teams; team += worker.job_stride) {
        for (const Group& group : job_->schedule.groups(team)) {
          each(Cursor{worker.team, team, group, walk, prefetcher});
        }
      }
      after(worker.everyone);
    };
    run_in_teams(job_->plan.teams, job_->plan.members, std::cref(body));
  }

 private:
  const Job* job_ = nullptr;
  std::vector<std::pair<BlockWalk, Prefetcher>> threads_;
};

}  // namespace fastrnn
