#include "runtime/threads.h"

#include <pthread.h>

#include <cfenv>
#include <chrono>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include "simd/control.h"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace fastrnn {
namespace {

std::atomic<int> chosen_limit{0};
std::atomic<int> core_quota{std::numeric_limits<int>::max()};

using Clock = std::chrono::steady_clock;

// Waking takes tens of microseconds. A thread that is later than this has probably lost its core.
constexpr std::chrono::microseconds kPatience{100};

#ifdef _OPENMP

int default_limit() { return omp_get_max_threads(); }
int cores_in_affinity_mask() { return omp_get_num_procs(); }

#ifndef KMP_VERSION_MAJOR
// libgomp's threads do not survive a fork, and the child would wait for them for ever. They may
// have been started by PyTorch, which shares them, so this cannot wait for our first use.
[[maybe_unused]] const int fork_hook =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif

// ThreadSanitizer cannot see that OpenMP orders the start and the end of a region, so it is told.
#ifdef __SANITIZE_THREAD__
void happens_before(void* event) { __tsan_release(event); }
void happens_after(void* event) { __tsan_acquire(event); }
#else
void happens_before(void*) {}
void happens_after(void*) {}
#endif

template <class Body>
[[gnu::no_sanitize_thread]] void run_on_pool(int wanted, const Body& body) {
  char start, end;
  happens_before(&start);
  // Asking for fewer than usual would make libgomp end its spare threads and start them again.
#pragma omp parallel num_threads(std::max(wanted, wanted < thread_limit() ? usable_threads() : 0))
  {
    happens_after(&start);
    body(omp_get_thread_num(), std::min(int{wanted}, omp_get_num_threads()));
    happens_before(&end);
  }
  happens_after(&end);
}

#else

int default_limit() { return 1; }
int cores_in_affinity_mask() { return 1; }

template <class Body>
void run_on_pool(int, Body body) {
  body(0, 1);
}

#endif

}  // namespace

int thread_limit() {
  const int chosen = chosen_limit.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : default_limit();
}

void set_thread_limit(int threads) { chosen_limit.store(threads, std::memory_order_relaxed); }

int usable_threads() {
  const int allowed = std::min(thread_limit(), core_quota.load(std::memory_order_relaxed));
  return allowed == 1 ? 1 : std::min(allowed, cores_in_affinity_mask());
}

void set_core_quota(int cores) { core_quota.store(cores, std::memory_order_relaxed); }

// Passes the calling thread's answers on to the others.
class Watch {
 public:
  explicit Watch(const Interrupted& interrupted) : interrupted_(interrupted) {
    std::fegetenv(&usual_mode_);
  }

  bool is_interrupted() {
    if (stopped_.load(std::memory_order_relaxed)) return true;
    if (std::this_thread::get_id() != caller_ || Clock::now() < due_) return false;
    std::fenv_t flushing;
    std::fegetenv(&flushing);
    std::fesetenv(&usual_mode_);  // Asking may run the user's signal handlers.
    stopped_ = interrupted_();
    std::fesetenv(&flushing);
    due_ = Clock::now() + kInterval;
    return stopped_;
  }

 private:
  // Beside a busy Python thread, each question waits 5 ms for the GIL.
  static constexpr std::chrono::milliseconds kInterval{200};

  const Interrupted& interrupted_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point due_ = Clock::now() + kInterval;
  std::fenv_t usual_mode_;
  std::atomic<bool> stopped_{false};
};

bool Team::is_interrupted() const { return watch_->is_interrupted(); }

void Sleepers::sleep(const std::atomic<std::uint64_t>& counter, std::uint64_t least) {
  std::unique_lock lock(mutex_);
  ++count_;
  woken_.wait_for(lock, std::chrono::milliseconds(1), [&] { return counter >= least; });
  --count_;
}

void Sleepers::wake_all() {
  std::unique_lock(mutex_).unlock();  // Whoever is between its last look and its sleep gets there.
  woken_.notify_all();
}

void Team::wait_for(const Counter& counter, std::uint64_t least) const {
  const auto is_there = [&] { return counter.count.load(std::memory_order_acquire) >= least; };
  const auto spin = [&] {
    for (int spins = 0; spins < 256; ++spins, spin_pause()) {
      if (is_there()) return true;
    }
    return false;
  };
  if (spin()) return;
  for (const auto end = Clock::now() + kPatience; Clock::now() < end;) {
    if (spin()) return;
  }
  while (!is_there() && !should_stop()) sleepers_->sleep(counter.count, least);
}

void run_in_teams(int jobs, int members, const std::function<void(Worker&)>& body,
                  const Interrupted& interrupted) {
  const int wanted = jobs * members == 1 ? 1 : std::min(jobs * members, thread_limit());
  std::vector<Team::Counter> arrivals(wanted > 1 ? 2 * wanted : 0);
  std::optional<Sleepers> sleeping;
  Sleepers* const sleepers = wanted > 1 ? &sleeping.emplace() : nullptr;
  std::optional<Watch> watching;
  Watch* const watch = interrupted ? &watching.emplace(interrupted) : nullptr;
  const auto work = [&](int thread, int granted) {
    const int teams = std::min(jobs, granted), size = granted / teams, team = thread / size;
    if (team >= teams) return;
    Worker worker{Team(arrivals.data(), thread, teams * size, sleepers, watch),
                  Team(size > 1 ? &arrivals[wanted + team * size] : nullptr, thread % size, size,
                       sleepers, watch),
                  team, teams};
    const FlushSubnormals flush;
    body(worker);
    // The calling thread keeps watch until all are done, and OpenMP would wait for them by
    // spinning.
    worker.everyone.meet();
  };
  if (wanted == 1) return work(0, 1);
  run_on_pool(wanted, work);
}

}  // namespace fastrnn
