// Threads that take turns at the blocks of one group, for batches too small to split.
//
// Each takes its block through all of a pass's layers. Only a layer's recurrence has to wait for
// the block before, so it overlaps with the other layers and with every bulk product. The state
// crosses between cores once for each block, where members would meet at every step.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/threads.h"

namespace fastrnn {

class Pipeline {
 public:
  // How many blocks a layer's recurrence has finished.
  using Progress = Team::Counter;

  // With one thread, nothing waits and `progress` may be null.
  Pipeline(Team& threads, Progress* progress, Index layers)
      : threads_(threads), progress_(threads.members() > 1 ? progress : nullptr), layers_(layers) {}

  int rank() const { return threads_.member(); }

  // The first thread does `work`, while the others are between passes.
  template <class Work>
  void between_passes(Work work) {
    threads_.meet();
    if (rank() == 0) work();
    for (Index i = 0; progress_ && rank() == 0 && i < layers_; ++i) progress_[i].count = 0;
    threads_.meet();
    blocks_ = 0;
  }

  // Counts a block, and returns whether it is this thread's.
  bool takes_next_block() { return !progress_ || blocks_++ % threads_.members() == Count(rank()); }

  void await_turn(Index layer) const {
    if (progress_) threads_.wait_for(progress_[layer], blocks_ - 1);
  }
  void end_turn(Index layer) const {
    if (progress_) threads_.advance(progress_[layer], blocks_);
  }

 private:
  using Count = std::uint64_t;

  Team& threads_;
  Progress* progress_;
  Index layers_;
  Count blocks_ = 0;
};

}  // namespace fastrnn
