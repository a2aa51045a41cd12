#include "cpu/plan/plan.h"

#include <algorithm>

#include "cpu/plan/cost_model.h"
#include "cpu/products/tiling.h"

namespace fastrnn {
namespace {

// On many cores, trying every split would take longer than a small call. So counts are halved.
// `alone` is the call's cycles on one thread.
Split split_threads(const CostModel& model, double alone, int threads, Index most_replicas) {
  const auto halved = [](int count) { return count > 1 ? (count + 1) / 2 : 0; };
  Split best;
  double least = alone;
  const auto consider = [&](Split split) {
    const int used = split.teams * split.members;
    if (used == 1 || split.replicas() > most_replicas) return;
    // Shares may fit in a cache that the whole does not, but that at most doubles the gain.
    if (model.start_cycles(used) + alone / (2 * used) >= least) return;
    if (const double cycles = model.cycles(split); cycles < least) least = cycles, best = split;
  };
  const Index runs = model.schedule.runs();
  for (int most = std::min<Index>({threads, runs, most_replicas}); most > 0; most = halved(most)) {
    const int teams = ceil_div(runs, ceil_div(runs, most));  // More would finish no sooner.
    for (int members = threads / teams; members > 0; members = halved(members)) {
      consider({teams, members});
      if (members > 1) consider({teams, members, /*pipeline=*/true});
    }
  }
  return best;
}

// In training each replica after the first has gradients of its own. They may take the room of one
// more copy of the weights, or a tenth of the saved states, or a few megabytes.
Index affordable_replicas(const Network& network, Index rows, Index element_bytes) {
  const double weights = network.weight_count();
  double states = 0;
  for (const Layer& layer : network.layers())
    states += 1.0 * (layer.outputs + layer.cell.kept * layer.units) * rows;
  const double room = std::max({weights, states / 10, 4e6 / element_bytes});
  return 1 + static_cast<Index>(room / weights);
}

Index choose_group_size(const Network& network, Index runs, int teams, bool training) {
  constexpr Index kLargest = 32 * kTileRows, kSmallest = 4 * kTileRows;
  // Gradients between stages are held for a whole group, so there smaller groups save memory.
  const bool staged = training && network.passes().back().stage > 0;
  return staged ? std::clamp(runs / (4 * teams), kSmallest, kLargest) : kLargest;
}

// A block's input and output take half of the L2 cache, as long as that leaves enough rows to pay
// for fetching the weights and updating their gradients.
Index choose_block_rows(const Network& network, Index group_size, Index element_bytes,
                        Index l2_bytes) {
  constexpr Index kFewest = 192, kMost = 384;
  Index widest = network.widest();
  for (const Layer& layer : network.layers()) widest = std::max(widest, layer.sums());
  // One step of a large group of tiny rows is quicker to find, and stays in the L1 cache.
  if (widest * element_bytes <= kCacheLine && group_size > kFewest / 2) return kFewest;
  return std::clamp(l2_bytes / (4 * widest * element_bytes), kFewest, kMost);
}

}  // namespace

// A tiny layer leaves most of a wide vector empty, and narrower instructions finish sooner.
Isa choose_isa(const Network& network, Index element_bytes, Isa widest) {
  const auto tiny = [&](const Layer& layer) {
    return std::max(layer.sums(), layer.inputs) * element_bytes <= vector_bytes(Isa::avx2);
  };
  const bool all_tiny = std::all_of(network.layers().begin(), network.layers().end(), tiny);
  return all_tiny ? std::min(widest, Isa::avx2) : widest;
}

// Packing is then free, so only a matrix with too few columns to fill the vectors stays as it is.
Packing lasting_packing(const Layer& layer, Isa isa, Format format, Index element_bytes) {
  const auto packs = [&](Index columns, Index depth) {
    if (format_for(format, depth, columns) != Format::exact) return true;
    const ProductCosts row{.rows = 1,
                           .sweeps = 0,
                           .other_bytes = 0,
                           .depth = depth,
                           .columns = round_up(columns, kDotColumns),
                           .lanes = vector_bytes(isa) / element_bytes,
                           .element_bytes = element_bytes,
                           .l2_bytes = 0};
    return depth < row.lanes || row.packed_cycles() <= row.unpacked_cycles();
  };
  return {packs(layer.sums(), layer.inputs), packs(layer.sums_from_h(), layer.outputs),
          packs(layer.outputs, layer.units)};
}

Plan make_plan(const Network& network, const Schedule& schedule, Index element_bytes, bool training,
               Precision precision, const PackedModel* prepared, const Machine& machine,
               const Overrides& overrides) {
  Plan plan{};
  plan.isa = prepared ? prepared->isa
                      : overrides.isa.value_or(choose_isa(network, element_bytes, machine.isa));
  plan.format = prepared ? prepared->format : choose_format(precision, plan.isa);
  const CostModel model{.network = network,
                        .schedule = schedule,
                        .element_bytes = element_bytes,
                        .training = training,
                        .isa = plan.isa,
                        .format = plan.format,
                        .l2_bytes = machine.l2_bytes,
                        .forced_packing = overrides.pack,
                        .prepared = prepared != nullptr};
  double cycles = model.cycles({});
  if (CostModel::repays_threads(cycles)) {
    const int threads = overrides.threads ? *overrides.threads : machine.threads();
    const Index replicas =
        training ? affordable_replicas(network, schedule.rows(), element_bytes) : threads;
    static_cast<Split&>(plan) = split_threads(model, cycles, threads, replicas);
    if (plan.teams * plan.members > 1) cycles = model.cycles(plan);
  }
  plan.brief = cycles < (1 + training) * kBriefCycles;  // Training's two passes are two calls.
  plan.teams = overrides.teams.value_or(plan.teams);
  plan.members = overrides.members.value_or(plan.members);
  plan.pipeline = overrides.pipeline.value_or(plan.pipeline && !overrides.members);

  const Index row_bytes = network.widest() * element_bytes;
  const Index group_size = overrides.group_size.value_or(
      choose_group_size(network, schedule.runs(), plan.teams, training));
  plan.group_size = std::clamp<Index>(schedule.runs(), 1, group_size);
  const Index block_rows = overrides.block_rows.value_or(
      std::min(choose_block_rows(network, plan.group_size, element_bytes, machine.l2_bytes),
               model.longest_block(plan)));
  plan.block_rows = std::max(std::min(block_rows, schedule.rows()), plan.group_size);
  // In a pipeline the next block is another thread's, and small products can hide no traffic.
  const bool may_prefetch =
      !plan.pipeline && (network.widest_output() >= 32 || network.width(0) >= 96);
  plan.prefetch = overrides.prefetch.value_or(may_prefetch &&
                                              schedule.rows() > 4 * machine.l2_bytes / row_bytes);
  plan.shares_weights = model.shares_weights(plan);
  plan.packing.reserve(network.layers().size());
  for (const Layer& layer : network.layers()) plan.packing.push_back(model.packing(layer, plan));
  return plan;
}

}  // namespace fastrnn
