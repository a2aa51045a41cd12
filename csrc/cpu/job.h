// A problem as the CPU runs it.
#pragma once

#include "core/call.h"
#include "core/host.h"
#include "core/problem.h"
#include "cpu/plan/plan.h"
#include "cpu/plan/schedule.h"
#include "cpu/stored.h"
#include "runtime/memory.h"

namespace fastrnn {

struct Job : Problem {
  Job(const Model& model, const Arguments& arguments)
      : Problem(model, arguments), schedule(*this, arguments.steps(*this)) {}

  Schedule schedule;
  Plan plan{};
  Buffer tape{};  // Filled by a forward pass that saves; see cpu/engine/tape.h.
  bool interruptible = true;
  bool sweeps_back = false;  // See `Product::right_to_left`.
};

template <class Work>
void run_lasting(double cycles, Host& host, Work work) {
  cycles < kBriefCycles ? work() : host.run_long([&](const Interrupted&) { work(); });
}

// For work that is not a pass: one team, with a thread for each whole share that it comes to.
template <class Body>
void run_in_shares(double shares, Host& host, Body body) {
  constexpr double kCyclesPerShare = 50'000;
  const int threads = shares < 2 ? 1 : std::min<double>(shares, usable_threads());
  run_lasting(shares * kCyclesPerShare / threads, host,
              [&] { run_in_teams(1, threads, std::ref(body)); });
}

// Each instruction set derives its own.
struct DeferredRows : Deferred {
  DeferredRows(Isa isa, const Model& model, std::vector<WeightArrays> results)
      : Deferred(model, std::move(results)), isa(isa) {}

  // For the call that comes next.
  virtual void make_room(Index rows, Host& host) = 0;
  // Completes the results.
  virtual void finish(Host& host) = 0;

  Isa isa;
};

}  // namespace fastrnn
