// Lets one launch do several tasks, each on its own run of blocks.
#pragma once

#include "platform/primitives.cuh"

namespace fastrnn::cuda {

template <class Task, int kMost>
class Tasks {
 public:
  bool is_full() const { return count_ == kMost; }
  Index blocks() const { return first_blocks_[count_]; }

  void add(const Task& task, Index blocks) {
    tasks_[count_] = task;
    first_blocks_[count_ + 1] = first_blocks_[count_] + blocks;
    ++count_;
  }

  FASTRNN_DEVICE bool has_block(int block) const { return block < first_blocks_[count_]; }

  struct Share {
    const Task& task;
    int block;  // Among those of the task.
  };

  FASTRNN_DEVICE Share share_of(int block) const {
    int i = 0;
    while (block >= first_blocks_[i + 1]) ++i;
    return {tasks_[i], block - static_cast<int>(first_blocks_[i])};
  }

 private:
  int count_ = 0;
  Index first_blocks_[kMost + 1] = {};
  Task tasks_[kMost] = {};
};

}  // namespace fastrnn::cuda
