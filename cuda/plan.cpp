#include "plan.h"

#include <iterator>
#include <numeric>
#include <tuple>

#include "cost_model.h"

namespace fastrnn::cuda {
namespace {

bool can_run(const Kernel& kernel, const Shape& shape, const Device& device) {
  if (!kernel.serves(shape.form, bytes_of(shape.type)) || shape.units > kernel.width) return false;
  if (kernel.link == Link::cluster)
    return device.clusters.count(kernel.blocks) && kernel.blocks <= device.multiprocessors;
  // These blocks wait for each other, so all must run at once. Each fills a multiprocessor.
  return kernel.link == Link::block ||
         (device.cooperative && kernel.blocks * shape.directions <= device.multiprocessors);
}

// Calls `consider` with each way to run one kernel.
template <class Consider>
void for_each_plan(int index, const Shape& shape, const Device& device, Consider consider) {
  const Kernel& kernel = kKernels[index];
  if (!can_run(kernel, shape, device)) return;
  const Layout layout = layout_of(kernel, shape.form, bytes_of(shape.type), shape.backward);
  if (!is_compiled(layout, shape.type, device.architecture) || shape.divisor % layout.lanes != 0 ||
      layout.shared_bytes(1) > device.shared_bytes)
    return;
  const KernelCost cost(kernel, layout, shape, device);
  for (int tiles = 1;
       tiles <= layout.most_tiles && layout.shared_bytes(tiles) <= device.shared_bytes; ++tiles) {
    const Index sequences = kernel.family == Family::tensor ? tiles * kTileSequences : 1;
    const Index groups = std::max<Index>(ceil_div(shape.sequences, sequences), 1);
    const Index launched =
        kernel.link == Link::l2 ? std::min(groups, cost.places() / shape.directions) : groups;
    consider(Plan{index, launched, tiles, cost.cycles(groups, tiles)});
  }
}

// Lower is better: first by how far a plan strays from the overrides, then by time.
auto rank(const Plan& plan, const Overrides& overrides) {
  return std::tuple(
      overrides.kernel && overrides.kernel != plan.kernel,
      overrides.family && overrides.family != plan.family(),
      overrides.link && !(plan.kernel && overrides.link == kKernels[*plan.kernel].link),
      overrides.tiles ? std::abs(plan.tiles - *overrides.tiles) : 0, plan.cycles);
}

Form form_of(const Layer& layer) {
  switch (layer.kind) {
    case Kind::tanh:
    case Kind::relu:
    case Kind::sigmoid:
    case Kind::identity:
      return Form::elman;
    case Kind::gru:
      return Form::gru;
    case Kind::gru_reset_before:
      return Form::gru_reset_before;
    case Kind::lstm:
      return layer.projects ? Form::projected_lstm : Form::lstm;
  }
  __builtin_unreachable();
}

}  // namespace

Plan make_plan(const Shape& shape, const Device& device, const Overrides& overrides) {
  Plan best{std::nullopt, 0, 1, stepwise_cycles(shape, device)};
  for (int index = 0; index < static_cast<int>(std::size(kKernels)); ++index) {
    for_each_plan(index, shape, device, [&](const Plan& plan) {
      if (rank(plan, overrides) < rank(best, overrides)) best = plan;
    });
  }
  return best;
}

std::vector<Launch> plan_launches(const Network& network, Index steps, Index sequences, Type type,
                                  bool save, const Device& device, const Overrides& overrides) {
  const std::vector<Layer>& layers = network.layers();
  const auto plan_launch = [&](Range range) {
    const Layer &first = layers[range.begin], &last = layers[range.end - 1];
    const Index divisor =
        std::gcd(std::gcd(first.units, last.units), network.width(first.level + 1));
    Shape shape{.form = form_of(first),
                .type = type,
                .backward = false,
                .steps = steps,
                .sequences = sequences,
                .units = std::max(first.units, last.units),
                .divisor = divisor,
                .directions = static_cast<int>(range.size())};
    Launch launch{range, shape.form, make_plan(shape, device, overrides), {}};
    launch.plan.fuses_input =
        launch.plan.kernel && first.inputs <= kMostFusedInputs &&
        layout_of(kKernels[*launch.plan.kernel], shape.form, bytes_of(type), false).can_fuse;
    shape.backward = true;
    if (save) launch.backward_plan = make_plan(shape, device, overrides);
    return launch;
  };
  const auto cycles = [](const Launch& launch) {
    return launch.plan.cycles + launch.backward_plan.cycles;
  };

  const Index count = layers.size();
  std::vector<Launch> launches;
  for (Index i = 0; i < count; i = launches.back().layers.end) {
    const bool pairs =
        i + 1 < count && layers[i + 1].column > 0 && form_of(layers[i + 1]) == form_of(layers[i]);
    const Launch both = plan_launch({i, i + 1 + pairs});
    // Two directions may not fit a small GPU at once, or may need different kernels.
    const bool is_stepwise = !both.plan.kernel || (save && !both.backward_plan.kernel);
    if (pairs && (is_stepwise || layers[i].units != layers[i + 1].units)) {
      const Launch first = plan_launch({i, i + 1}), second = plan_launch({i + 1, i + 2});
      if (cycles(first) + cycles(second) < cycles(both)) {
        launches.insert(launches.end(), {first, second});
        continue;
      }
    }
    launches.push_back(both);
  }
  return launches;
}

}  // namespace fastrnn::cuda
