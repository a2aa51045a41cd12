// How the members of a team show each other their shares of a step.
//
// Each member works in private memory and posts a copy of its share to a mailbox. Sharing the rows
// themselves is far slower: a line that another core reads leaves this core's cache, and hardware
// prefetchers drag the neighbouring lines along with it.
#pragma once

#include "cpu/product.h"
#include "cpu/rows.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class Mailboxes {
 public:
  Mailboxes(Arena& arena, const Job& job)
      : rows_(job.plan.group_size),
        half_(rows_ * round_up(job.network.widest(), kLineElements<T>) + job.plan.members * kGap),
        memory_(arena.take<T>(job.plan.members > 1 ? 2 * half_ : 0)) {}

  // Meetings alternate between two boxes, so a member can post while the last one is being read.
  Matrix<T> of(int member, Range columns, bool odd_meeting) const {
    return {memory_ + odd_meeting * half_ + rows_ * columns.begin + member * kGap,
            round_up(columns.size(), kLineElements<T>)};
  }

 private:
  static constexpr Index kGap = kPageBytes / sizeof(T);

  Index rows_, half_;
  T* memory_;
};

// Completes the rows of one step, of which each member has computed its share of the columns.
template <class T>
class Exchange {
 public:
  // Posts this member's share.
  Exchange(Team& team, const Mailboxes<T>& mailboxes, Matrix<T> values, Index rows, Index width)
      : team_(team),
        mailboxes_(mailboxes),
        values_(values),
        rows_(rows),
        width_(width),
        odd_(team.meetings() % 2) {
    if (team.members() == 1) return;
    const Range own = share_of<T>(team, width);
    copy_rows(mailboxes.of(team.member(), own, odd_), values.from(0, own.begin), {0, rows},
              {0, own.size()});
    team.arrive();
  }

  // Waits for the others' shares and copies them in.
  void complete() const {
    team_.wait();
    for_each_other([&](Matrix<T> box, Range columns) {
      copy_rows(values_.from(0, columns.begin), box, {0, rows_}, {0, columns.size()});
    });
  }

  // The same, and a product with the rows as its left operand. It sums over this member's own share
  // first, which hides the time that the others take to cross between cores.
  FASTRNN_INLINE void complete_and_multiply(const Product<T>& p, Panels<T> b) const {
    team_.members() == 1 ? multiply(p, b) : multiply_in_parts(p, b);
  }

 private:
  void multiply_in_parts(const Product<T>& p, Panels<T> b) const {
    const auto sum_over = [&](Range depth, Range columns,
                              Matrix<const T> start) FASTRNN_INLINE_LAMBDA {
      multiply(Product<T>{p.a.from(0, depth.begin), start, p.c, p.rows, depth.size(), columns,
                          p.prefetcher, p.right_to_left},
               b.from(depth.begin));
    };
    const Range own = p.columns;
    const Index middle =
        std::min(own.end, own.begin + round_up(own.size() / 2, 2 * kLineElements<T>));
    sum_over(own, {own.begin, middle}, p.start);
    // The others have probably posted by now. Fetched any sooner, their lines would cross twice.
    for_each_other([&](Matrix<T> box, Range)
                       FASTRNN_INLINE_LAMBDA { prefetch_box</*kToWrite=*/false>(box); });
    team_.prefetch_arrivals();
    sum_over(own, {middle, own.end}, p.start);
    complete();
    // The others have read this member's last post, so it can take those lines back for the next.
    prefetch_box</*kToWrite=*/true>(mailboxes_.of(team_.member(), own, !odd_));
    sum_over({0, own.begin}, own, p.c);
    sum_over({own.end, width_}, own, p.c);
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
      const Range columns = team_.share_of(member, width_, kLineElements<T>);
      body(mailboxes_.of(member, columns, odd_), columns);
    }
  }

  Team& team_;
  const Mailboxes<T>& mailboxes_;
  Matrix<T> values_;
  Index rows_, width_;
  bool odd_;
};

}  // namespace fastrnn::FASTRNN_ISA
