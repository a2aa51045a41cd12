// All threading. Threads form teams: the members of a team share one job and meet at every step,
// while different teams meet only before and after their work.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

#include "core/views.h"

namespace fastrnn {

// The most threads that a call may use: OpenMP's setting, unless `set_thread_limit` overrides it.
int thread_limit();

// Zero hands the choice back to OpenMP.
void set_thread_limit(int threads);

// The limit, or fewer if the affinity mask or the quota lets fewer run at once. It asks the system.
int usable_threads();

// The cores' worth of time that the process is allowed.
void set_core_quota(int cores);

// Asked now and then, on the calling thread, whether to abandon the work. It may be empty.
using Interrupted = std::function<bool()>;

class Watch;

// Where threads sleep once they have waited too long for another, which may need their core.
class Sleepers {
 public:
  // Without a fence this can miss a thread that is just lying down, so sleeps are short.
  void wake() {
    if (count_.load(std::memory_order_relaxed) > 0) [[unlikely]]
      wake_all();
  }

  // Returns when `counter` has reached `least`, or after a millisecond.
  void sleep(const std::atomic<std::uint64_t>& counter, std::uint64_t least);

 private:
  void wake_all();

  alignas(128) std::atomic<int> count_{0};
  std::mutex mutex_;
  std::condition_variable woken_;
};

// One thread's place among threads that wait for each other.
class Team {
 public:
  // A count that other threads wait on. Spaced out, since processors fetch nearby lines too.
  struct alignas(512) Counter {
    std::atomic<std::uint64_t> count{0};
  };

  Team(Counter* arrivals, int member, int members, Sleepers* sleepers, Watch* watch)
      : arrivals_(arrivals),
        member_(member),
        members_(members),
        sleepers_(sleepers),
        watch_(watch) {}

  int member() const { return member_; }
  int members() const { return members_; }
  std::uint64_t meetings() const { return meetings_; }

  // This thread as a team of one.
  Team alone() const { return {nullptr, 0, 1, sleepers_, watch_}; }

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
    if (members_ > 1) advance(arrivals_[member_], ++meetings_);
  }
  void wait() const {
    for (int other = 0; other < members_; ++other) {
      if (other != member_) wait_for(arrivals_[other], meetings_);
    }
  }
  void meet() { arrive(), wait(); }

  void advance(Counter& counter, std::uint64_t count) const {
    counter.count.store(count, std::memory_order_release);
    sleepers_->wake();
  }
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
  Sleepers* sleepers_;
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
