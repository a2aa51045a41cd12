#include "core/problem.h"

#include "core/refusal.h"
#include "runtime/memory.h"

namespace fastrnn {
namespace {

using std::to_string;

Batch read_packed(const Array& x, const Array& batch_sizes) {
  require(x.shape.rank() == 2 && batch_sizes.on_host, "batch_sizes");
  if (batch_sizes.shape.rank() != 1 || batch_sizes.shape.has_zero())
    refuse_shape({"batch_sizes"}, batch_sizes, "[T], with T at least 1");
  const auto* const sizes = static_cast<const std::int64_t*>(batch_sizes.data);
  const Index steps = batch_sizes.shape[0], rows = x.shape[0];
  Index total = 0;
  for (Index t = 0; t < steps; total += sizes[t++]) {
    const Index most = t == 0 ? rows : sizes[t - 1];
    if (t == 1) checked_size(steps, most);  // So that the total cannot overflow.
    if (sizes[t] >= 0 && sizes[t] <= most) continue;
    throw Refusal({"batch_sizes"},
                  "[" + to_string(t) + "] is " + to_string(sizes[t]) +
                      "; expected a size from 0 to " + to_string(most) +
                      (t == 0 ? ", the rows of the packed data" : ", the size before it"));
  }
  if (total != rows) {
    throw Refusal({"batch_sizes"}, " counts " + to_string(total) + " rows; expected " +
                                       to_string(rows) + ", as the packed data has");
  }
  return {.steps = steps, .sequences = sizes[0], .rows = rows, .packed = true};
}

Batch read_one_step(const Arguments& arguments, Index inputs) {
  const Sizes& x = arguments.x.shape;
  if (x.rank() < 1 || x.rank() > 2 || x.back() != inputs)
    refuse_shape({"x"}, arguments.x,
                 "[B, " + to_string(inputs) + "] or [" + to_string(inputs) + "]");
  require(!arguments.batch_sizes, "batch_sizes");
  const Index sequences = x.rank() == 1 ? 1 : x[0];
  return {.steps = 1,
          .sequences = sequences,
          .rows = sequences,
          .unbatched = x.rank() == 1,
          .one_step = true};
}

Batch read_batch(const Arguments& arguments, Index inputs) {
  if (arguments.one_step) return read_one_step(arguments, inputs);
  const Sizes& x = arguments.x.shape;
  const bool batch_first = arguments.batch_first;
  if (x.rank() < 2 || x.rank() > 3 || x.back() != inputs) {
    const std::string end = to_string(inputs) + "]";
    const bool lacks_features = inputs == 1 && (x.rank() == 1 || x.rank() == 2);
    refuse_shape({"x"}, arguments.x,
                 (batch_first ? "[B, T, " : "[T, B, ") + end + " or [T, " + end +
                     (lacks_features ? "; x[..., None] adds the axis of features" : ""));
  }
  if (arguments.batch_sizes) {
    require(!arguments.lengths && !arguments.mask && !arguments.reset, "batch_sizes");
    return read_packed(arguments.x, arguments.batch_sizes);
  }
  if (x.rank() == 2) return {.steps = x[0], .sequences = 1, .rows = x[0], .unbatched = true};
  return {.steps = x[batch_first],
          .sequences = x[!batch_first],
          .rows = checked_size(x[0], x[1]),
          .batch_first = batch_first};
}

// For a shape that is wrong only because the caller has T and B the other way round.
std::string swap_hint(const Batch& batch, const Sizes& given, const Sizes& expected) {
  bool fits = batch.axes().rank() == 2 && given.rank() == expected.rank();
  for (int axis = 0; fits && axis < given.rank(); ++axis) {
    fits = given[axis] == expected[axis] || (std::minmax({given[axis], expected[axis]}) ==
                                             std::minmax({batch.steps, batch.sequences}));
  }
  if (!fits) return "";
  return std::string(". With batch_first=") + (batch.batch_first ? "True" : "False") +
         ", x has T = " + to_string(batch.steps) + " and B = " + to_string(batch.sequences) +
         "; swapping those axes would fit";
}

void check_shape(const Batch& batch, Name name, const Array& array, const Sizes& expected) {
  if (!array || array.shape == expected) return;
  refuse_shape(name, array, expected.text() + swap_hint(batch, array.shape, expected));
}

void check_state(const Batch& batch, Name name, const Array& array, const Sizes& expected) {
  if (!array || array.shape == expected) return;
  std::string hint = swap_hint(batch, array.shape, expected);
  Sizes of_one_layer{1};
  for (const Index size : expected) of_one_layer.append(size);
  if (array.shape == of_one_layer)
    hint = std::string(". PyTorch's stacked state converts with ") + name.argument + "[0]";
  if (batch.unbatched && array.shape.rank() == 2)
    hint += ". A 2-D x is one sequence [T, I]; for one step of a batch pass x[None]";
  refuse_shape(name, array, expected.text() + hint);
}

// Those on a GPU are left to its kernels, since reading them would make the host wait.
void check_lengths(const Batch& batch, const Array& lengths) {
  const Sizes expected{batch.sequences};
  if (lengths.shape != expected && lengths.shape != batch.each_sequence()) {
    refuse_shape(
        {"lengths"}, lengths,
        expected.text() + ", one for each sequence" + swap_hint(batch, lengths.shape, expected));
  }
  for (Index i = 0; lengths.on_host && i < batch.sequences; ++i) {
    const std::int64_t length = static_cast<const std::int64_t*>(lengths.data)[i];
    if (length >= 0 && length <= batch.steps) continue;
    throw Refusal({"lengths"},
                  "[" + to_string(i) + "] is " + to_string(length) +
                      "; expected a whole number from 0 to T = " + to_string(batch.steps));
  }
}

// A stacked state has one width for all the layers.
[[noreturn]] void refuse_unlike(const std::vector<Layer>& layers, Index index) {
  throw Refusal({"w_hh", index}, " of layer " + to_string(index) + " has shape " +
                                     layers[index].shape_of(kWHh).text() + "; expected " +
                                     layers[0].shape_of(kWHh).text() +
                                     ", since a module's layers are all like the first");
}

}  // namespace

Problem::Problem(const Model& model, const Arguments& arguments)
    : Batch(read_batch(arguments, model.network.width(0))),
      type(model.type),
      network(model.network),
      dropout(arguments.dropout),
      stacked(arguments.stacked),
      save(arguments.save) {
  checked_size(steps + 1, sequences);
  check_states(arguments.states, "state");
  for (std::size_t i = 0; !arguments.states.empty() && i < network.layers().size(); ++i) {
    if (arguments.states[stacked ? 0 : network.layers()[i].state]) network.give_state(i);
  }
  if (arguments.lengths && arguments.mask)
    throw Refusal({"both lengths and mask"}, " were given; expected at most one of them");
  if (arguments.lengths) check_lengths(*this, arguments.lengths);
  check_shape(*this, {"mask"}, arguments.mask, axes());
  check_shape(*this, {"reset"}, arguments.reset, axes());
  check_shape(*this, {"y"}, arguments.y, axes().append(network.outputs()));
  require(dropout.is_valid(), "dropout");
}

void Problem::check_gradients(const Array& dy, const Array& dlast, const States& dstates) const {
  check_shape(*this, {"dy"}, dy, axes().append(network.outputs()));
  check_states(dstates, "dstate");
  check_state(*this, {"dlast"}, dlast, last_shape());
}

std::vector<Sizes> Problem::state_shapes() const {
  const std::vector<Layer>& layers = network.layers();
  const Sizes rows = each_sequence(stacked ? Sizes{Index(layers.size())} : Sizes{});
  std::vector<Sizes> shapes;
  shapes.reserve(network.states());
  for (const Layer& layer : layers) {
    const bool adds_arrays = !stacked || shapes.empty();
    for (int part = 0; adds_arrays && part < layer.cell.states(); ++part)
      shapes.push_back(Sizes(rows).append(layer.state_width(part)));
    if (!adds_arrays && !layer.has_state_like(layers[0]))
      refuse_unlike(layers, &layer - &layers[0]);
  }
  return shapes;
}

void Problem::check_states(const States& states, const char* argument) const {
  if (states.empty()) return;
  const std::vector<Sizes> shapes = state_shapes();
  require(states.size() == shapes.size(), argument);
  for (std::size_t i = 0; i < shapes.size(); ++i)
    check_state(*this, {argument, Index(i)}, states[i], shapes[i]);
}

}  // namespace fastrnn
