// Moves rows between the engines' blocks and everything else: the caller's arrays, states and tape.
// Blocks are padded to whole vectors, so the recurrence need not handle odd sizes.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/engine/blocks.h"
#include "cpu/engine/gates.h"
#include "cpu/job.h"
#include "cpu/products/prefetch.h"
#include "runtime/threads.h"
#include "simd/halves.h"

namespace fastrnn::FASTRNN_ISA {

// A block's rows in one of the caller's arrays.
template <class T>
struct ScatteredRows {
  Sequences<T> array;
  const Position* positions;

  T* operator[](Index row) const { return array.at(positions[row].time, positions[row].sequence); }
};

// A block's rows in a larger array: the caller's, or one that holds a group's rows in order.
template <class T>
class BlockRows {
  using Given =
      std::conditional_t<std::is_const_v<T>, const Stored<std::remove_const_t<T>>, Stored<T>>;

 public:
  BlockRows(Sequences<Given> given, const Block& block, Index column = 0) {
    if (given && given.data.is_half()) {
      halves_ = given.from(column), scattered_.positions = block.positions();
      return;
    }
    const Sequences<T> array{given.data.plain(), given.time_stride, given.batch_stride,
                             given.step_rows};
    // For tiny rows, looking up each position costs as much as the copy.
    const Index batch = block.whole_batch();
    if (batch == 1 || (batch > 1 && array.time_stride == batch * array.batch_stride)) {
      ordered_ = Matrix<T>{array.data, array.time_stride / batch}.from(block.first_row, column);
    } else if (array && block.is_slice()) {
      const auto [time, sequence] = block.corner();
      ordered_ = {array.at(time, sequence) + column, array.batch_stride};
    } else if (array) {
      scattered_ = {array.from(column), block.positions()};
    }
  }
  BlockRows(Matrix<T> group_rows, const Block& block, Index column = 0)
      : ordered_(group_rows.from(block.first_row, column)) {}

  // Empty unless the rows are evenly spaced, and of type T.
  Matrix<T> ordered() const { return ordered_; }

  // Calls `body` with something that is indexed by row. Returns whether there is an array at all.
  template <class Body>
  FASTRNN_INLINE bool visit(Body body) const {
    if (ordered_) body(ordered_);
    if (scattered_.array) body(scattered_);
    if (halves_) {
      halves_.data.visit([&]<class S>(S* data) {
        const auto& [_, time_stride, batch_stride, step_rows] = halves_;
        body(ScatteredRows<S>{{data, time_stride, batch_stride, step_rows}, scattered_.positions});
      });
    }
    return ordered_ || scattered_.array || halves_;
  }

 private:
  ScatteredRows<T> scattered_{};
  Sequences<Given> halves_{};
  Matrix<T> ordered_;
};

// A member's part of a row.
template <class T>
Range share_of(const Team& team, Index width) {
  return team.share(width, kColumnUnit<T>);
}

// For our own rows, which have room for whole vectors.
template <class T>
FASTRNN_INLINE void clear_padded(T* row, Range columns) {
  if (columns.size() > kLanes<T>) return std::fill(row + columns.begin, row + columns.end, T{});
  if (columns.size() > 0) store(row + columns.begin, Vec<T>{});
}

// Writes zeros if there is no source.
template <class T>
FASTRNN_INLINE void read_row(T* to, StoredPointer<const T> from, Range columns) {
  if (!from) return std::fill(to + columns.begin, to + columns.end, T{});
  convert(to + columns.begin, from + columns.begin, columns.size());
}

template <class Rows>
using ElementOf = std::remove_cvref_t<decltype(*std::declval<Rows>()[0])>;

// Either side is a Matrix or ScatteredRows.
template <class To, class From>
void copy_rows(To to, From from, Range rows, Range columns) {
  if constexpr (requires { to.stride + from.stride; }) {
    // Rows with nothing between them are one long row.
    if (to.stride == columns.end && from.stride == columns.end && columns.begin == 0)
      columns = {rows.begin * to.stride, rows.end * to.stride}, rows = {0, 1};
  }
  with_copier<ElementOf<To>>(columns.size(), [=](auto copy) {
#pragma GCC unroll 4
    for (Index row = rows.begin; row < rows.end; ++row) {
      copy(to[row] + columns.begin, from[row] + columns.begin);
    }
  });
}

// One side is the caller's, in a half type. Short rows are put end to end, to fill the vectors.
template <class To, class From>
  requires(!std::is_same_v<ElementOf<To>, ElementOf<From>>)
void copy_rows(To to, From from, Range rows, Range columns) {
  const Index width = columns.size();
  if (width >= kLanes<float>) {
    for (Index row = rows.begin; row < rows.end; ++row)
      convert(to[row] + columns.begin, from[row] + columns.begin, width);
    return;
  }
  constexpr Index kRows = 64;
  ElementOf<From> given[kRows * kLanes<float>];
  ElementOf<To> converted[kRows * kLanes<float>];
  for (Index first = rows.begin; first < rows.end; first += kRows) {
    const Index count = std::min(kRows, rows.end - first);
    with_copier<ElementOf<From>>(width, [&](auto copy) {
      for (Index i = 0; i < count; ++i) copy(given + i * width, from[first + i] + columns.begin);
    });
    convert(converted, given, count * width);
    with_copier<ElementOf<To>>(width, [&](auto copy) {
      for (Index i = 0; i < count; ++i) copy(to[first + i] + columns.begin, converted + i * width);
    });
  }
}

// The same, into rows of our own. An absent source is zeros.
template <class T>
void start_rows(Matrix<T> to, Matrix<const T> from, Range rows, Range columns) {
  if (from) return copy_rows(to, from, rows, columns);
  for (Index row = rows.begin; row < rows.end; ++row) clear_padded(to[row], columns);
}

// to = combine(a, b), in whole vectors.
template <class T, class A, class Combine>
void combine_rows(Matrix<T> to, Matrix<A> a, Matrix<T> b, Index rows, Range columns,
                  Combine combine) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = columns.begin; column < columns.end; column += kLanes<T>)
      store(to[row] + column, combine(load(a[row] + column), load(b[row] + column)));
  }
}

// An absent source is zeros.
template <class T, class Source>
void gather(Matrix<T> to, const BlockRows<Source>& source, Range rows, Range columns) {
  if (source.visit([&](auto from) { copy_rows(to, from, rows, columns); })) return;
  start_rows(to, {}, rows, columns);
}

// An absent target is skipped.
template <class T, class From>
void scatter(const BlockRows<T>& target, Matrix<From> from, Range rows, Range columns) {
  target.visit([&](auto to) { copy_rows(to, from, rows, columns); });
}

template <class T>
void prefetch_later(Prefetcher& prefetcher, const BlockRows<T>& array, Range rows, Range columns) {
  array.visit([&](auto indexed) { prefetcher.add(indexed, rows, columns); });
}

// Starts each run's row from its sequence's in a [B, H] array of states if that `applies` to it,
// and otherwise from zeros.
template <class T, class Applies>
void read_states(Matrix<T> to, Matrix<const T> states, const Group group, Range columns,
                 Applies applies) {
  if (!states) return start_rows(to, {}, {0, group.size}, columns);
  with_copier<T>(columns.size(), [=](auto copy) {
    for (Index i = 0; i < group.size; ++i) {
      const Run run = group.run(i);
      applies(run) ? copy(to[i] + columns.begin, states[run.sequence] + columns.begin)
                   : clear_padded(to[i], columns);
    }
  });
}

// The way back, for those of `runs` to which it `applies`.
template <class T, class Applies>
void write_states(Matrix<T> states, Matrix<T> from, const Group group, Range runs, Range columns,
                  Applies applies) {
  with_copier<T>(columns.size(), [=](auto copy) {
    for (Index i = runs.begin; i < runs.end; ++i) {
      const Run run = group.run(i);
      if (applies(run)) copy(states[run.sequence] + columns.begin, from[i] + columns.begin);
    }
  });
}

inline void touch_together(const Buffer* memory, Team& everyone) {
  if (!memory || !memory->is_fresh() || everyone.members() == 1) return;
  const Index pieces = ceil_div(memory->size(), 256 << 20);  // Short enough to be interrupted.
  for (Index piece = 0; piece < pieces && !everyone.should_stop(); ++piece)
    memory->touch(everyone.member() * pieces + piece, everyone.members() * pieces);
  everyone.meet();
}

// Zeroes the steps that do not count. All threads call it, before they write anything else there.
template <class T>
void clear_gaps(const Result<Stored<T>>& result, Index width, const Schedule& schedule,
                Team& everyone) {
  if (!result.values) return;
  touch_together(result.memory, everyone);
  const std::vector<Gap>& gaps = schedule.gaps();
  // Shared out by time, and a few steps at once, so that writes stay close together in any layout.
  const Range share = everyone.share(schedule.steps());
  // Each stretch looks at every gap, so a mask full of short holes gets only a few.
  const Index gap_rows = schedule.steps() * schedule.sequences() - schedule.rows();
  const Index stretches = std::clamp<Index>(gap_rows / (4 * gaps.size() + 1), 1, 64);
  const Index stretch = std::max<Index>(8, ceil_div(share.size(), stretches));
  for (Index first = share.begin; first < share.end && !everyone.should_stop(); first += stretch) {
    for (const Gap& gap : gaps) {
      const Index end = std::min({gap.steps.end, first + stretch, share.end});
      for (Index t = std::max(first, gap.steps.begin); t < end; ++t) {
        result.values.at(t, gap.sequence).visit([&]<class S>(S* row) {
          std::memset(row, 0, width * sizeof(S));
        });
      }
    }
  }
}

}  // namespace fastrnn::FASTRNN_ISA
