#include "cpu/plan/cost_model.h"

#include <algorithm>
#include <cmath>

#include "cpu/products/tiling.h"

namespace fastrnn {
namespace {

// Fitted on Zen 3 and Zen 5. Only their ratios matter.
constexpr double kPointwiseCycles = 20;     // Per vector of sums: the activation and the copies.
constexpr double kStepCycles = 100;         // The latency of one step, however small.
constexpr double kPeerBytesPerCycle = 1.5;  // Reading what another core has just written.
constexpr double kPeerStreamBytesPerCycle = 2;  // The same, in long runs.
constexpr double kMeetingCycles = 1200;  // Between those of cores with and without a common L3.
constexpr double kMeetingCyclesPerMember = 100;  // Beyond two. A guess, as is the next.
constexpr double kDelayPerThread = 0.02;         // Each is one more that can be late.
constexpr double kHandoverCycles = 2400;         // Of a layer, in a pipeline.
constexpr double kTapeBytesPerCycle = 6;  // In a pipeline, where another core may have saved a row.
constexpr double kPackedBytesPerCycle = 12, kPackedBytesPerCycleFromMemory = 5;
constexpr double kMostCachedWeightBytes = 16 << 20;  // With their packed copy, a usual L3 cache.
constexpr double kStartCycles = 30'000, kStartCyclesPerThread = 1'000;

}  // namespace

double CostModel::cycles(Split split) const {
  const Work work = work_of_team(split);
  double total = start_cycles(split.teams * split.members);
  for (const Pass& pass : network.passes()) total += pass_cycles(pass, work, split);
  return total;
}

CostModel::Work CostModel::work_of_team(Split split) const {
  const double steps = std::max<Index>(schedule.longest(), 1);
  // No team can do less than the longest run, or than whole runs of the mean length.
  const double mean_length = 1.0 * schedule.rows() / std::max<Index>(schedule.runs(), 1);
  const double rows = std::max(steps, mean_length * ceil_div(schedule.runs(), split.teams));
  const double rate = weight_bytes() <= kMostCachedWeightBytes ? kPackedBytesPerCycle
                                                               : kPackedBytesPerCycleFromMemory;
  // Of shared weights a replica packs its part, and fetches the rest from other cores.
  const double own = shares_weights(split) ? 1.0 / split.replicas() : 1;
  return {rows, steps, std::min(steps, std::ceil(rows / longest_block(split))),
          forced_packing || prepared ? 0 : own / rate + (1 - own) / kPeerStreamBytesPerCycle};
}

double CostModel::start_cycles(int threads) const {
  return threads > 1 ? (1 + training) * (kStartCycles + kStartCyclesPerThread * threads) : 0;
}

Index CostModel::longest_block(Split split) const {
  constexpr Index kBlocksPerThread = 4, kShortest = 12;
  if (!split.pipeline) return std::max<Index>(schedule.rows(), 1);
  return std::max(kShortest, schedule.rows() / (kBlocksPerThread * split.replicas()));
}

double CostModel::pass_cycles(const Pass& pass, const Work& work, Split split) const {
  double one_way =
      work.rows * network.layers()[pass.layers.begin].inputs * element_bytes / kL3BytesPerCycle;
  double longest_recurrence = 0, gradients = 0, copies = 0;
  for (Index i = pass.layers.begin; i < pass.layers.end; ++i) {
    const LayerCycles layer = layer_cycles(network.layers()[i], work, split);
    one_way += layer.inputs + layer.recurrence;
    longest_recurrence = std::max(longest_recurrence, layer.recurrence);
    gradients += layer.gradients, copies += layer.copies;
  }
  const auto overlapped = [&](double total) {
    if (!split.pipeline) return total;
    // The first block takes as long as it would alone.
    const double block = total / work.blocks;
    const double interval = std::max(block / split.members, longest_recurrence / work.blocks);
    return block + (work.blocks - 1) * interval * (1 + (split.members - 2) * kDelayPerThread) +
           2 * kMeetingCycles;
  };
  return copies + overlapped(one_way) + (training ? overlapped(one_way + gradients) : 0);
}

CostModel::LayerCycles CostModel::layer_cycles(const Layer& layer, const Work& work,
                                               Split split) const {
  const double rows = work.rows, steps = work.steps, blocks = work.blocks;
  const int members = split.threads_per_replica();
  const auto [w_ih, w_hh, inner] = products(layer, work, split);
  double copies = 0;
  const auto product = [&](const ProductCosts& costs) {
    if (!packs(costs, work)) return costs.unpacked_cycles();
    copies += costs.bytes() * work.packing_cycles_per_byte;
    return costs.packed_cycles();
  };
  const double inputs = product(w_ih);
  double recurrence = product(w_hh) + (layer.has_inner_product() ? product(inner) : 0) +
                      rows * w_ih.vectors() * kPointwiseCycles + steps * kStepCycles;
  if (members > 1) {
    // Going back, members post the gradients of all the gates.
    const double posted =
        training ? (layer.outputs + layer.sum_gradients() * layer.units) / 2.0 : layer.outputs;
    const double posted_bytes = rows * posted * element_bytes * (members - 1) / members;
    recurrence += steps * (1 + layer.has_inner_product()) *
                      (kMeetingCycles + (members - 2) * kMeetingCyclesPerMember) +
                  2 * posted_bytes / kPeerBytesPerCycle;
  }
  if (split.pipeline)
    recurrence += blocks * (kHandoverCycles + rows / steps * w_ih.row_bytes() / kPeerBytesPerCycle);
  if (!training) return {inputs, recurrence, 0, copies};
  ProductCosts both = w_ih;
  both.depth += layer.outputs, both.sweeps = 2 * blocks - 1;
  // Each replica fetches the weights that others have saved, and the replicas' gradients are added
  // up.
  copies += 2 * both.bytes() * (split.replicas() - 1) / split.replicas() / kPeerStreamBytesPerCycle;
  const double crossing_bytes =
      split.pipeline * rows * (both.depth + layer.cell.kept * layer.units) * element_bytes;
  return {inputs, recurrence, both.packed_cycles() + crossing_bytes / kTapeBytesPerCycle, copies};
}

CostModel::LayerProducts CostModel::products(const Layer& layer, const Work& work,
                                             Split split) const {
  const int members = split.threads_per_replica();
  const auto share_of = [&](Index gates, Index width, Index depth, double rows, double sweeps,
                            bool column_major) {
    // A member's part of a gate seldom starts on a vector.
    const bool straddles = gates > 1 && width % lanes() != 0;
    const Index share = ceil_div(ceil_div(width, lanes()), members) + straddles;
    const Index columns = std::min(round_up(gates * width, kDotColumns), gates * share * lanes());
    // Between a matrix's sweeps in two blocks come all the others.
    const double others =
        (weight_bytes() - 1.0 * gates * width * depth * element_bytes / terms_of(format)) / members;
    return ProductCosts{rows,
                        sweeps,
                        sweeps > work.blocks ? 0 : others,
                        depth,
                        columns,
                        lanes(),
                        element_bytes,
                        l2_bytes,
                        prepared || !column_major,
                        format_for(format, depth, gates * width)};
  };
  // A first step from a zero state has no recurrent product.
  const Index skipped = layer.has_state ? 0 : schedule.runs();
  const double carried = 1 - 1.0 * skipped / std::max<Index>({schedule.rows(), skipped, 1});
  return {share_of(layer.cell.gates, layer.units, layer.inputs, work.rows, work.blocks,
                   layer.column_major.w_ih),
          share_of(layer.gates_from_h(), layer.units, layer.outputs, carried * work.rows,
                   work.steps - !layer.has_state, layer.column_major.w_hh),
          share_of(1, layer.outputs, layer.units, work.rows, work.steps, layer.column_major.inner)};
}

bool CostModel::packs(const ProductCosts& product, const Work& work) const {
  if (product.by_dots && product.depth < lanes()) return true;  // Too shallow for dot products.
  return forced_packing.value_or(product.bytes() * work.packing_cycles_per_byte <
                                 product.unpacked_cycles() - product.packed_cycles());
}

bool CostModel::packs_going_back(const ProductCosts& product) const {
  // The tile takes about as long either way round, and dot products do not.
  ProductCosts back = product;
  back.by_dots = !product.by_dots;
  if (back.by_dots) std::swap(back.depth, back.columns);
  return forced_packing.value_or(back.bytes() / kPackedBytesPerCycle <
                                 back.unpacked_cycles() - back.packed_cycles());
}

Plan::LayerPacking CostModel::packing(const Layer& layer, Split split) const {
  const Work work = work_of_team(split);
  const LayerProducts costs = products(layer, work, split);
  const auto choose = [&](auto decide) -> Packing {
    return {decide(costs.w_ih), decide(costs.w_hh),
            layer.has_inner_product() && decide(costs.inner)};
  };
  return {
      choose([&](const ProductCosts& product) { return packs(product, work); }),
      choose([&](const ProductCosts& product) { return training && packs_going_back(product); })};
}

bool CostModel::shares_weights(Split split) const {
  constexpr double kMostCopiedBytes = 4 << 20;
  return weight_bytes() * (split.replicas() - 1) > kMostCopiedBytes;
}

bool CostModel::repays_threads(double cycles) { return cycles > kStartCycles; }

}  // namespace fastrnn
