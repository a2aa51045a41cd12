#include "fibers.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>

namespace fastrnn::cuda::stand_in {
namespace {

constexpr int kLanes = 32, kStackBytes = 48 << 10;

// Contexts only start a fiber. After that it switches by longjmp, which makes no system call.
struct Fiber {
  Thread thread;
  jmp_buf resume;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  const std::function<bool()>* ready = nullptr;
  bool finished = false;
};

std::deque<Fiber> fibers;  // Kept from launch to launch, each waiting at the top of its loop.
Fiber* running;
jmp_buf scheduler;
const std::function<void()>* launched_kernel;

void yield() {
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

void serve_launches() {
  for (;;) {
    yield();
    (*launched_kernel)();
    running->finished = true;
  }
}

void add_fiber() {
  running = &fibers.emplace_back();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {running->stack.get(), 0, kStackBytes};
  makecontext(&context, serve_launches, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns whether the fiber could move.
[[gnu::noinline]] bool resume(Fiber& fiber) {
  if (fiber.finished || (fiber.ready && !(*fiber.ready)())) return false;
  running = &fiber;
  if (!_setjmp(scheduler)) _longjmp(running->resume, 1);
  return true;
}

bool run_warp(int warp) {
  for (bool moved = false;; moved = true) {
    bool any = false;
    for (int lane = 0; lane < kLanes; ++lane) any |= resume(fibers[warp * kLanes + lane]);
    if (!any) return moved;
  }
}

void run_together(const Grid& grid, Index first_block, Index count) {
  static std::mt19937 random;
  std::vector<Block> blocks(count);
  std::vector<Barrier> cluster_barriers(count, {grid.cluster * grid.threads});
  while (static_cast<Index>(fibers.size()) < count * grid.threads) add_fiber();
  for (Index i = 0; i < count; ++i) {
    const Index cluster = i - i % grid.cluster, number = first_block + i;
    // Shared memory starts as NaN, so that reading it unwritten shows.
    blocks[i] = {static_cast<int>(number % grid.blocks),
                 static_cast<int>(number / grid.blocks),
                 {grid.threads},
                 &cluster_barriers[cluster],
                 &blocks[cluster],
                 std::vector<char>(grid.shared_bytes, -1),
                 std::vector<Warp>(grid.threads / kLanes, {{kLanes}, {}})};
    for (int index = 0; index < grid.threads; ++index) {
      Fiber& fiber = fibers[i * grid.threads + index];
      fiber.thread = {index, &blocks[i], &grid};
      fiber.finished = false;
    }
  }
  std::vector<int> warps(count * grid.threads / kLanes);
  std::iota(warps.begin(), warps.end(), 0);
  for (bool moved = true; moved;) {
    moved = false;
    std::shuffle(warps.begin(), warps.end(), random);
    for (const int warp : warps) moved |= run_warp(warp);
  }
  const auto finished = [](const Fiber& fiber) { return fiber.finished; };
  if (std::all_of(fibers.begin(), fibers.begin() + count * grid.threads, finished)) return;
  fibers.clear();
  throw std::runtime_error("the kernel deadlocked");
}

}  // namespace

const Thread& current_thread() { return running->thread; }

void wait_until(const std::function<bool()>& ready) {
  if (ready()) return;
  running->ready = &ready;
  yield();
  running->ready = nullptr;
}

void arrive_and_wait(Barrier& barrier) {
  const std::uint64_t generation = barrier.generation;
  if (++barrier.arrived == barrier.threads) barrier.arrived = 0, ++barrier.generation;
  wait_until([&barrier, generation] { return barrier.generation != generation; });
}

void run_grid(const Grid& grid, const std::function<void()>& kernel) {
  if (grid.threads % kLanes != 0 || grid.threads > 1024 || grid.blocks % grid.cluster != 0) {
    throw std::runtime_error("no GPU accepts this grid");
  }
  launched_kernel = &kernel;
  // As on a GPU, blocks run at the same time only where the launch asks for it.
  const Index blocks = grid.blocks * grid.rows, together = grid.cooperative ? blocks : grid.cluster;
  for (Index first = 0; first < blocks; first += together) run_together(grid, first, together);
}

}  // namespace fastrnn::cuda::stand_in
