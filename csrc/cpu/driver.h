// What the two engines share: their threads, the memory that both need, and the loop over groups.
#pragma once

#include <functional>
#include <vector>

#include "call.h"
#include "cpu/blocks.h"
#include "cpu/exchange.h"
#include "cpu/handover.h"
#include "cpu/pack.h"

namespace fastrnn::FASTRNN_ISA {

// One thread's private memory.
template <class T>
struct Desk {
  BlockWalk walk;
  Prefetcher prefetcher;
  T* blocks[2];  // A layer reads one and writes the other.
  T* carries;    // For each layer, what one step's product hands to the next step.
};

// The room for one layer in `Desk::carries`.
template <class T>
Index carry_size(const Job& job) {
  return job.plan.group_size * spread_stride<T>(job.network.most_units());
}

// One thread's view of the group that its team is working on.
template <class T>
struct Cursor {
  const Job& job;
  int thread, team_index;
  Team& team;
  const Group& group;
  Desk<T>& desk;
  const Mailboxes<T>& mailboxes;
  const Handover<T>& handover;

  const Block& block() const { return desk.walk.current(); }
  const Block& next_block() const { return desk.walk.upcoming(); }
  Range all_rows() const { return {0, block().rows}; }
  Range share(Index width) const { return share_of<T>(team, width); }

  // The block's rows on either side of a layer: values going forward, gradients going back.
  Matrix<T> below(const Layer& layer) const {
    return {desk.blocks[layer.level % 2], spread_stride<T>(layer.inputs)};
  }
  Matrix<T> above(const Layer& layer) const {
    return {desk.blocks[(layer.level + 1) % 2], spread_stride<T>(layer.units)};
  }

  // One row for each run.
  Matrix<T> carry(Index layer) const {
    return {desk.carries + layer * carry_size<T>(job),
            spread_stride<T>(job.network.layers()[layer].units)};
  }
};

template <class T>
class Driver {
 public:
  // `hands_over` is whether rows need room between stages.
  void lay_out(Arena& arena, const Job& job, bool hands_over) {
    const Plan& plan = job.plan;
    const Index threads = plan.teams * plan.members;
    const Index block_size = plan.block_rows * spread_stride<T>(job.network.widest());
    // Enough for every row of x and y, and of a few layers' tape.
    const Index spans = plan.prefetch ? 4 * plan.block_rows : 0;
    desks_.clear(), teams_.clear();
    for (Index thread = 0; thread < threads; ++thread) {
      if (threads > 1) arena.take<char>(kPageBytes);  // Hardware prefetchers stop at a page's end.
      desks_.push_back({BlockWalk(arena, plan.block_rows),
                        Prefetcher(arena, spans),
                        {arena.take<T>(block_size), arena.take<T>(block_size)},
                        arena.take<T>(carry_size<T>(job) * job.network.layers().size())});
    }
    for (int team = 0; team < plan.teams; ++team) {
      teams_.push_back(
          {Mailboxes<T>(arena, job), hands_over ? Handover<T>(arena, job, team) : Handover<T>()});
    }
  }

  // Each thread calls `before(everyone)`, `each(cursor)` for its team's groups, and
  // `after(everyone)`.
  template <class Before, class Each, class After>
  void run(const Job& job, Before before, Each each, After after) const {
    const auto body = [&](Worker& worker) {
      before(worker.everyone);
      const int thread = worker.everyone.member();
      Desk<T> desk = desks_[thread];
      for (int team = worker.first_job; team < job.plan.teams; team += worker.job_stride) {
        const auto& [mailboxes, handover] = teams_[team];
        for (const Group& group : job.schedule.groups(team)) {
          each(Cursor<T>{job, thread, team, worker.team, group, desk, mailboxes, handover});
        }
      }
      after(worker.everyone);
    };
    run_in_teams(job.plan.teams, job.plan.members, std::cref(body));
  }

 private:
  std::vector<Desk<T>> desks_;
  std::vector<std::pair<Mailboxes<T>, Handover<T>>> teams_;
};

}  // namespace fastrnn::FASTRNN_ISA
