// How the members of a team show each other their shares of a step.
//
// Each member works in private memory and posts a copy of its share to a mailbox. Sharing the rows
// themselves is far slower: a line that another core reads leaves this core's cache, and hardware
// prefetchers drag the neighbouring lines along with it.
#pragma once

#include "cpu/engine/gates.h"
#include "cpu/engine/rows.h"
#include "cpu/products/product.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Mailboxes {
 public:
  Mailboxes(Arena& arena, const Job& job) : rows_(job.plan.group_size) {
    if (job.plan.threads_per_replica() == 1) return;
    Index widest = 0;
    for (const Layer& layer : job.network.layers()) {
      widest = std::max({widest, layer.sum_gradients() * round_up(layer.units, kLineElements<T>),
                         round_up(layer.outputs, kLineElements<T>)});
    }
    half_ = rows_ * widest + job.plan.members * kGap;
    memory_ = arena.take<T>(2 * half_);
  }

  // Meetings alternate between two boxes, so a member can post while the last one is being read.
  Matrix<T> of(int member, Range columns, int gates, bool odd_meeting) const {
    return {memory_ + odd_meeting * half_ + rows_ * gates * columns.begin + member * kGap,
            gates * round_up(columns.size(), kLanes<T>)};
  }

 private:
  static constexpr Index kGap = kPageBytes / sizeof(T);

  Index rows_, half_ = 0;
  T* memory_ = nullptr;
};

// Completes the rows of one step, of which each member has computed its share of every gate.
template <class T>
class Exchange {
 public:
  // Posts this member's share.
  FASTRNN_INLINE Exchange(Team& team, const Mailboxes<T>& mailboxes, Matrix<T> values, Index rows,
                          Index width, int gates)
      : team_(team),
        mailboxes_(mailboxes),
        values_(values),
        rows_(rows),
        width_(width),
        gates_(gates),
        odd_(team.meetings() % 2),
        shared_(team.members() > 1) {
    if (shared_) post();
  }

  // Whether there is anything to wait for.
  bool is_shared() const { return shared_; }

  // Waits for the others' shares and copies them in.
  FASTRNN_INLINE void complete() {
    if (std::exchange(shared_, false)) collect();
  }

  // The same, and a product with the rows as its left operand. It sums over this member's own
  // share first, which hides the time that the others take to cross between cores.
  void multiply_in_parts(const Product<T>& p, const Spans& columns, Panels<T> b) const {
    const Range own = share_of<T>(team_, width_);
    const auto sum_over = [&](Range depth, const Spans& spans, bool first) FASTRNN_INLINE_LAMBDA {
      spans.for_each(p.right_to_left, [&](Range span) FASTRNN_INLINE_LAMBDA {
        multiply(Product<T>{p.a.from(0, depth.begin), first ? p.start : p.c, p.c, p.rows,
                            depth.size(), span, p.prefetcher, p.right_to_left},
                 b.from(depth.begin));
      });
    };
    const auto sum_over_own = [&](const Spans& spans) FASTRNN_INLINE_LAMBDA {
      for (Index gate = 0; gate < p.depth; gate += width_)
        sum_over({gate + own.begin, gate + own.end}, spans, gate == 0);
    };
    // Weights that fill the L2 cache gain more from one sweep, which the next step can reverse.
    constexpr Index kMostBytes = 256 << 10;
    if (own.size() == 0 || p.depth * columns.size() * Index{sizeof(T)} > kMostBytes)
      return collect(), sum_over({0, p.depth}, columns, true);
    const auto [early, late] = columns.halves(2 * kLineElements<T>);
    sum_over_own(early);
    // The others have probably posted by now. Fetched any sooner, their lines would cross twice.
    for_each_other([&](Matrix<T> box, Range)
                       FASTRNN_INLINE_LAMBDA { prefetch_box</*kToWrite=*/false>(box); });
    team_.prefetch_arrivals();
    sum_over_own(late);
    collect();
    // The others have read this member's last post, so it can take those lines back for the next.
    prefetch_box</*kToWrite=*/true>(mailboxes_.of(team_.member(), own, gates_, !odd_));
    for (Index gate = 0; gate <= p.depth; gate += width_) {
      sum_over({std::max<Index>(0, gate - width_ + own.end), std::min(p.depth, gate + own.begin)},
               columns, false);
    }
  }

 private:
  void post() const {
    const Range own = share_of<T>(team_, width_);
    const Matrix<T> box = mailboxes_.of(team_.member(), own, gates_, odd_);
    for (int gate = 0; gate < gates_; ++gate) {
      copy_rows(box.from(0, gate * own.size()), values_.from(0, gate * width_ + own.begin),
                {0, rows_}, {0, own.size()});
    }
    team_.arrive();
  }

  void collect() const {
    team_.wait();
    for_each_other([&](Matrix<T> box, Range columns) {
      for (int gate = 0; gate < gates_; ++gate) {
        copy_rows(values_.from(0, gate * width_ + columns.begin),
                  box.from(0, gate * columns.size()), {0, rows_}, {0, columns.size()});
      }
    });
  }

  // Must be inlined all the way: GCC drops a call to a function that only prefetches.
  template <bool kToWrite>
  FASTRNN_INLINE void prefetch_box(Matrix<T> box) const {
    constexpr Index kMostLines = 16;
    const Index count = std::min(rows_ * box.stride, kMostLines * kLineElements<T>);
    for (Index i = 0; i < count; i += kLineElements<T>) __builtin_prefetch(box.data + i, kToWrite);
  }

  template <class Body>
  FASTRNN_INLINE void for_each_other(Body body) const {
    for (int member = 0; member < team_.members(); ++member) {
      if (member == team_.member()) continue;
      const Range columns = team_.share_of(member, width_, kColumnUnit<T>);
      body(mailboxes_.of(member, columns, gates_, odd_), columns);
    }
  }

  Team& team_;
  const Mailboxes<T>& mailboxes_;
  Matrix<T> values_;
  Index rows_, width_;
  int gates_;
  bool odd_, shared_;
};

}  // namespace fastrnn::FASTRNN_ISA
