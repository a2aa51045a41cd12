// Hides memory traffic behind arithmetic. The engines list the rows that they will soon copy, and
// each register tile requests a few of their cache lines as it goes.
#pragma once

#include <algorithm>

#include "runtime/memory.h"

namespace fastrnn {

class Prefetcher {
 public:
  // With no capacity it does nothing, which suits calls that fit in cache.
  Prefetcher(Arena& arena, Index capacity)
      : spans_(arena.take<Span>(capacity)), capacity_(capacity) {}

  explicit operator bool() const { return capacity_ > 0; }

  void clear() { next_ = count_ = 0; }

  template <class Rows>
  void add(Rows array, Range rows, Range columns) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const auto begin = reinterpret_cast<const char*>(array[row] + columns.begin);
      const auto end = reinterpret_cast<const char*>(array[row] + columns.end);
      if (count_ > 0 && spans_[count_ - 1].end == begin) {
        spans_[count_ - 1].end = end;
      } else if (count_ < capacity_) {
        spans_[count_++] = {begin, end};
      }
    }
  }

  bool has_work() const { return next_ < count_; }

  // Few enough lines that the requests do not queue, and the tile need not wait for them.
  void request_some() {
    constexpr Index kBytes = 16 * kCacheLine;
    for (Index left = kBytes; left > 0 && has_work();) {
      Span& span = spans_[next_];
      const Index bytes = std::min(left, span.end - span.begin);
      for (Index at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(span.begin + at, 0, 2);
      span.begin += bytes;
      left -= round_up(bytes, kCacheLine);
      next_ += span.begin == span.end;
    }
  }

 private:
  struct Span {
    const char *begin, *end;
  };

  Span* spans_;
  Index capacity_, next_ = 0, count_ = 0;
};

}  // namespace fastrnn
