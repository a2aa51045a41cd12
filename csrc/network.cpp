#include "network.h"

#include <algorithm>

namespace fastrnn {

const Layer& Network::add(Index units, Activation activation, bool reverse, bool has_state,
                          bool beside) {
  if (!beside || layers_.empty()) widths_.push_back(0);
  const Index level = levels() - 1, column = widths_.back();
  widths_.back() += units;
  layers_.push_back({width(level), units, activation, reverse, has_state, level, column});
  return layers_.back();
}

Index Network::widest() const { return *std::max_element(widths_.begin(), widths_.end()); }

std::vector<Pass> Network::passes() const {
  const auto alone = [&](const Layer& layer) { return layer.units == width(layer.level + 1); };
  std::vector<Pass> passes{{{0, 1}, 0}};
  for (Index i = 1; i < static_cast<Index>(layers_.size()); ++i) {
    const Layer &below = layers_[i - 1], &layer = layers_[i];
    if (alone(below) && alone(layer) && below.reverse == layer.reverse) {
      ++passes.back().layers.end;
    } else {
      passes.push_back({{i, i + 1}, passes.back().stage + (layer.level != below.level)});
    }
  }
  return passes;
}

}  // namespace fastrnn
