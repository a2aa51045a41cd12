// Moves rows between the engines' blocks and everything else: the caller's arrays, states and tape.
// Blocks are padded to whole vectors and stay in cache, so no other code meets an odd size or stride.
#pragma once

#include <algorithm>

#include "call.h"
#include "cpu/blocks.h"
#include "runtime/threads.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// A block's rows in a larger array, which is either the caller's or in the schedule's row order.
template <class T>
class BlockRows {
 public:
  BlockRows(Sequences<T> array, const Block& block)
      : array_(array), positions_(block.positions) {}
  BlockRows(Matrix<T> group_rows, const Block& block)
      : array_{group_rows.from(block.first_row).data, group_rows.stride, 0} {}

  explicit operator bool() const { return bool(array_); }
  T* operator[](Index row) const {
    return positions_ ? array_.at(positions_[row].time, positions_[row].sequence) : array_.at(row, 0);
  }
  BlockRows from_column(Index column) const {
    BlockRows shifted = *this;
    if (array_) shifted.array_.data += column;
    return shifted;
  }

 private:
  Sequences<T> array_;
  const Position* positions_ = nullptr;
};

// A member's part of a row: whole cache lines, so that members never write to the same one.
template <class T>
Range share_of(const Team& team, Index width) {
  return team.share(width, kLineElements<T>);
}

// Writes zeros if there is no source.
template <class T>
FASTRNN_INLINE void copy_row(T* to, const std::remove_const_t<T>* from, Range columns) {
  if (from) return copy(to + columns.begin, from + columns.begin, columns.size());
  std::fill(to + columns.begin, to + columns.end, T{});
}

// Either side is a Matrix or BlockRows. An absent source is zeros; an absent target is skipped.
template <class To, class From>
void copy_rows(To to, From from, Range rows, Range columns) {
  if (!to) return;
  if (!from) {
    for (Index row = rows.begin; row < rows.end; ++row) std::fill_n(to[row] + columns.begin, columns.size(), 0);
    return;
  }
  for (Index row = rows.begin; row < rows.end; ++row) {
    copy(to[row] + columns.begin, from[row] + columns.begin, columns.size());
  }
}

// A run's row of a [B, H] array of states, or null for zeros.
template <class T>
const T* state_of(const Run& run, Matrix<const T> states, bool applies) {
  return states && applies ? states[run.sequence] : nullptr;
}

inline void touch_together(const Buffer* memory, Team& everyone) {
  if (!memory || !memory->is_fresh() || everyone.members() == 1) return;
  memory->touch(everyone.member(), everyone.members());
  everyone.meet();
}

// Zeroes the steps that do not count. All threads call it, before they write anything else there.
template <class T>
void clear_gaps(const Result<T>& result, Index width, const Schedule& schedule, Team& everyone) {
  if (!result.values) return;
  touch_together(result.memory, everyone);
  const std::vector<Gap>& gaps = schedule.gaps();
  for (std::size_t i = everyone.member(); i < gaps.size(); i += everyone.members()) {
    for (Index t = gaps[i].steps.begin; t < gaps[i].steps.end; ++t) {
      std::fill_n(result.values.at(t, gaps[i].sequence), width, T{});
    }
  }
}

}  // namespace fastrnn::FASTRNN_ISA
