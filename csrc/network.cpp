#include "network.h"

#include <algorithm>

namespace fastrnn {

const Layer& Network::add(Index units, Activation activation, bool reverse, bool has_state,
                          Place place) {
  const Index index = layers_.size();
  if (place == Place::alone && index > 0 && layers_.back().column == 0 &&
      layers_.back().reverse == reverse) {
    ++passes_.back().layers.end;
  } else {
    passes_.push_back({{index, index + 1},
                       index == 0 ? 0 : passes_.back().stage + (place != Place::second_half)});
  }
  if (place != Place::second_half) widths_.push_back(0);
  const Index level = levels() - 1, column = widths_.back();
  widths_.back() += units;
  widest_output_ = std::max(widest_output_, widths_.back());
  most_units_ = std::max(most_units_, units);
  return layers_.emplace_back(
      Layer{width(level), units, activation, reverse, has_state, level, column});
}

}  // namespace fastrnn
