#include "core/model.h"

#include "core/refusal.h"

namespace fastrnn {
namespace {

using std::to_string;

// w_ih gives the units, and w_hr the outputs. `inputs` is 0 where any number will do.
Layer read_sizes(const GivenLayer& given, Index index, Index inputs) {
  const CellShape cell = shape_of(given.kind);
  const Array &w_ih = given.weights[kWIh], &w_hr = given.weights[kWHr];
  const auto refuse = [&](Weight weight, const std::string& expected) {
    refuse_shape({kWeightNames[weight], index}, given.weights[weight], expected);
  };
  const auto opening = [&] { return (cell.gates > 1 ? '[' + to_string(cell.gates) : "[") + "H"; };
  if (w_ih.shape.rank() != 2 || w_ih.shape.has_zero() || w_ih.shape[0] % cell.gates != 0)
    refuse(kWIh, opening() + ", I], both at least 1");
  if (inputs > 0 && w_ih.shape[1] != inputs) {
    refuse(kWIh, opening() + ", " + to_string(inputs) + "], since the layer's input has " +
                     to_string(inputs) + " features");
  }
  const auto reason = [&] {
    return ", since w_ih is " + opening() + ", I] = " + w_ih.shape.text();
  };
  const Index units = w_ih.shape[0] / cell.gates;
  require(!w_hr || cell.may_project, "w_hr");
  if (w_hr && (w_hr.shape != Sizes{w_hr.shape[0], units} || w_hr.shape.has_zero()))
    refuse(kWHr, "[P, " + to_string(units) + "]" + reason());

  checked_size(w_ih.shape[0], std::max({w_ih.shape[1], units, w_hr.shape[0]}));
  const Layer layer{.kind = given.kind,
                    .cell = cell,
                    .inputs = w_ih.shape[1],
                    .units = units,
                    .outputs = w_hr ? w_hr.shape[0] : units,
                    .projects = bool(w_hr),
                    .reverse = given.reverse || given.place == Network::Place::second_half,
                    .column_major = column_major_among(given.weights)};
  for (const Weight weight : {kWHh, kBIh, kBHh}) {
    const Array& array = given.weights[weight];
    if (array.shape == layer.shape_of(weight) || (!array && weight != kWHh)) continue;
    refuse(weight, layer.shape_of(weight).text() + reason() +
                       (w_hr ? " and w_hr is [P, H] = " + w_hr.shape.text() : ""));
  }
  return layer;
}

}  // namespace

Model::Model(Type type, std::vector<GivenLayer> given)
    : type(type), layers(std::move(given)), network(layers.size()) {
  bool owes_half = false;
  for (const GivenLayer& layer : layers) {
    const Index index = network.layers().size();
    require(owes_half == (layer.place == Network::Place::second_half), "place");
    const Index inputs = index == 0 ? 0 : network.width(network.levels() - owes_half);
    network.add(read_sizes(layer, index, inputs), layer.place);
    owes_half = layer.place == Network::Place::first_half;
  }
  require(!layers.empty() && !owes_half, "layers");
}

void Model::lay_out(Arena& arena, bool matrices) {
  for (GivenLayer& layer : layers) {
    for (Array& array : layer.weights) {
      const bool has_data = array && (matrices || array.shape.rank() == 1);
      array.data = has_data
                       ? arena.take_matrix<char>(array.shape.count(), bytes_of(array.type)).data
                       : nullptr;
      array.strides = array.shape.dense_strides(array.is_column_major());
    }
  }
}

}  // namespace fastrnn
