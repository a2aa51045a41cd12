// All threading. Threads form teams: the members of a team share one job and meet at every step,
// while different teams meet only before and after their work.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

#include "core/views.h"

namespace fastrnn {

// How many threads a call may use: OpenMP's setting, unless `set_thread_limit` has overridden it.
int thread_limit();

// Zero hands the choice back to OpenMP.
void set_thread_limit(int threads);

// Asked now and then, on the calling thread, whether to abandon the work. It may be empty.
using Interrupted = std::function<bool()>;

class Watch;

// One thread's place among threads that wait for each other.
class Team {
 public:
  // A count that other threads wait on. Spaced out, since processors fetch nearby lines too.
  struct alignas(512) Counter {
    std::atomic<std::uint64_t> count{0};
  };

  Team(Counter* arrivals, int member, int members, int patience, Watch* watch)
      : arrivals_(arrivals),
        member_(member),
        members_(members),
        patience_(patience),
        watch_(watch) {}

  int member() const { return member_; }
  int members() const { return members_; }
  std::uint64_t meetings() const { return meetings_; }

  // This thread as a team of one.
  Team alone() const { return {nullptr, 0, 1, patience_, watch_}; }

  // A member's part of [0, count), cut at the nearest multiples of `unit`.
  Range share_of(int member, Index count, Index unit) const {
    if (members_ == 1) return {0, count};
    const auto cut = [&](Index index) {
      return index == members_
                 ? count
                 : std::min(count, (count * index / members_ + unit / 2) / unit * unit);
    };
    return {cut(member), cut(member + 1)};
  }
  Range share(Index count, Index unit = 1) const { return share_of(member_, count, unit); }

  // A meeting has two halves, so that a member can do other work between them. When `wait` returns,
  // every member has arrived, and what they wrote before that is visible.
  void arrive() {
    if (members_ > 1) arrivals_[member_].count.store(++meetings_, std::memory_order_release);
  }
  void wait() const {
    for (int other = 0; other < members_; ++other) {
      if (other != member_) wait_for(arrivals_[other], meetings_);
    }
  }
  void meet() { arrive(), wait(); }

  void wait_for(const Counter& counter, std::uint64_t least) const;

  // Once this is true, meetings wait for nobody and results are rubbish.
  bool should_stop() const { return watch_ && is_interrupted(); }

  [[gnu::always_inline]] void prefetch_arrivals() const {
    for (int other = 0; other < members_; ++other) __builtin_prefetch(&arrivals_[other]);
  }

 private:
  bool is_interrupted() const;

  Counter* arrivals_;
  int member_, members_;
  int patience_;  // How often to spin before offering the core to other threads.
  Watch* watch_;
  std::uint64_t meetings_ = 0;
};

struct Worker {
  Team everyone, team;
  // The worker's team does jobs first_job, first_job + job_stride, and so on.
  int first_job, job_stride;
};

// Runs `body` on a team of `members` threads for each job. If fewer threads can be had, teams
// shrink and then take several jobs. Subnormal numbers count as zero inside; `body` must not throw.
void run_in_teams(int jobs, int members, const std::function<void(Worker&)>& body,
                  const Interrupted& interrupted = {});

}  // namespace fastrnn
