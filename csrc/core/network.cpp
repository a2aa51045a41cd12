#include "core/network.h"

#include <algorithm>

namespace fastrnn {

CellShape shape_of(Kind kind) {
  struct NoMath {
    using Value = float;
  };
  return with_cell<NoMath>(kind, [](auto cell) { return cell.kShape; });
}

void Network::add(Layer layer, Place place) {
  const Index index = layers_.size();
  if (index == 0) widths_.push_back(layer.inputs);
  if (place == Place::alone && index > 0 && layers_.back().column == 0 &&
      layers_.back().reverse == layer.reverse) {
    ++passes_.back().layers.end;
  } else {
    passes_.push_back({{index, index + 1},
                       index == 0 ? 0 : passes_.back().stage + (place != Place::second_half)});
  }
  if (place != Place::second_half) widths_.push_back(0);
  layer.level = levels() - 1;
  layer.column = widths_.back();
  layer.state = states_;
  widths_.back() += layer.outputs;
  states_ += layer.cell.states();
  weight_count_ += 1.0 * layer.sums() * (layer.inputs + layer.outputs);
  widest_output_ = std::max(widest_output_, widths_.back());
  layers_.push_back(layer);
}

bool Network::has_shape_of(const Network& other) const {
  const auto alike = [](const Layer& a, const Layer& b) {
    return a.has_state_like(b) && a.inputs == b.inputs && a.projects == b.projects;
  };
  return std::equal(layers_.begin(), layers_.end(), other.layers_.begin(), other.layers_.end(),
                    alike);
}

}  // namespace fastrnn
