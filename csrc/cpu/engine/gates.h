// Where a member's units lie among a layer's sums.
//
// Sums are laid out as PyTorch's weights are: gate after gate, with no padding between them.
#pragma once

#include <algorithm>
#include <utility>

#include "core/network.h"
#include "cpu/products/tiling.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// Every product computes whole multiples of this many columns, so members' shares are cut there.
template <class T>
constexpr Index kColumnUnit = std::max(kLanes<T>, kDotColumns);

// A row of a layer's sums or their gradients. A gate's last vector may reach past its end.
template <class T>
Index room_for_sums(const Layer& layer) {
  return (layer.sum_gradients() - 1) * layer.units + round_up(layer.units, kLanes<T>);
}

// Ranges of columns, in order and apart from each other.
class Spans {
 public:
  Spans() = default;
  Spans(Range only) { add(only); }

  void add(Range span) {
    if (count_ > 0 && span.begin <= spans_[count_ - 1].end) {
      spans_[count_ - 1].end = span.end;
    } else if (span.size() > 0) {
      spans_[count_++] = span;
    }
  }

  template <class Body>
  FASTRNN_INLINE void for_each(bool right_to_left, Body body) const {
    for (int i = 0; i < count_; ++i) body(spans_[right_to_left ? count_ - 1 - i : i]);
  }

  Index size() const {
    Index total = 0;
    for_each(false, [&](Range span) { total += span.size(); });
    return total;
  }

  // Two parts of about the same size. A single span is cut at a multiple of `unit`.
  std::pair<Spans, Spans> halves(Index unit) const {
    if (count_ == 1) {
      const auto [begin, end] = spans_[0];
      const Index middle = std::min(end, begin + round_up((end - begin) / 2, unit));
      return {Range{begin, middle}, Range{middle, end}};
    }
    std::pair<Spans, Spans> parts;
    for (int i = 0; i < count_; ++i) (2 * i < count_ ? parts.first : parts.second).add(spans_[i]);
    return parts;
  }

 private:
  Range spans_[kMostGates];
  int count_ = 0;
};

// The columns of `units` in each gate, widened to what products compute.
template <class T>
FASTRNN_INLINE Spans gate_columns(int gates, Index width, Range units) {
  if (units.size() == width) return Range{0, gates * width};
  Spans spans;
  for (int gate = 0; gate < gates && units.size() > 0; ++gate) {
    spans.add({(gate * width + units.begin) / kColumnUnit<T> * kColumnUnit<T>,
               std::min(gates * width, round_up(gate * width + units.end, kColumnUnit<T>))});
  }
  return spans;
}

}  // namespace fastrnn::FASTRNN_ISA
