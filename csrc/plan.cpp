#include "plan.h"

#include <algorithm>
#include <cmath>

#include "cpu/tiling.h"

namespace fastrnn {
namespace {

// Rough costs on current x86 servers. Only their ratios matter.
constexpr double kMultiplyAddsPerCycle = 2;  // Whole vectors.
constexpr double kPointwiseCycles = 16;      // Per vector of units: the activation and the copies.
constexpr double kStepCycles = 150;          // The latency of one step, however small.
constexpr double kL2BytesPerCycle = 30, kL3BytesPerCycle = 16;
constexpr double kPeerBytesPerCycle = 3;  // Reading what another core has just written.
constexpr double kMeetingCycles = 800;
constexpr double kStartCycles = 40'000, kStartCyclesPerThread = 1'000;

// Estimates the time that a split of the threads takes.
class CostModel {
 public:
  CostModel(const Network& network, const Schedule& schedule, Index element_bytes, bool training,
            Isa isa, Index l2_bytes)
      : network_(network),
        schedule_(schedule),
        bytes_(element_bytes),
        lanes_(vector_bytes(isa) / element_bytes),
        training_(training),
        l2_bytes_(l2_bytes) {}

  double cycles(int teams, int members) const {
    const double steps = std::max<Index>(schedule_.longest(), 1);
    // No team can do less than the longest run, or than whole runs of the mean length.
    const double mean_length = 1.0 * schedule_.rows() / std::max<Index>(schedule_.runs(), 1);
    const double rows = std::max(steps, mean_length * ceil_div(schedule_.runs(), teams));
    double total = teams * members > 1 ? kStartCycles + kStartCyclesPerThread * teams * members : 0;
    for (const Layer& layer : network_.layers())
      total += layer_cycles(layer, rows, steps, teams, members);
    return total;
  }

 private:
  double layer_cycles(const Layer& layer, double rows, double steps, int teams, int members) const {
    const Index line = kCacheLine / bytes_;
    const double units = std::min(round_up(layer.units, lanes_),
                                  ceil_div(ceil_div(layer.units, line), members) * line);
    const double vectors = units / lanes_;
    // A product takes as long as its arithmetic or as fetching its weights, whichever is slower.
    const auto product = [&](double depth, double sweeps) {
      const double weights = depth * units * bytes_;
      const double rate = weights <= 0.75 * l2_bytes_ ? kL2BytesPerCycle : kL3BytesPerCycle;
      const double arithmetic = rows * depth * vectors / kMultiplyAddsPerCycle;
      return std::hypot(arithmetic, sweeps * weights / rate);
    };
    const double own_weights = (layer.inputs + layer.units) * units * bytes_;
    double pass = product(layer.inputs, 1) + product(layer.units, steps) +
                  rows * vectors * kPointwiseCycles + steps * kStepCycles;
    if (members > 1) {
      pass += steps * kMeetingCycles + rows * (layer.inputs + layer.units) * bytes_ *
                                           (members - 1) / members / kPeerBytesPerCycle;
    }
    // Teams read weights that other teams packed, and add up their separate gradients at the end.
    const double exchange = own_weights * (teams - 1) / teams / kPeerBytesPerCycle;
    if (!training_) return pass + exchange;
    return 2 * pass + product(layer.inputs + layer.units, 1) + 3 * exchange;
  }

  const Network& network_;
  const Schedule& schedule_;
  Index bytes_, lanes_;
  bool training_;
  Index l2_bytes_;
};

// A tiny layer leaves most of a wide vector empty, and narrower instructions finish sooner.
Isa choose_isa(const Network& network, Index element_bytes, Isa widest) {
  const auto tiny = [&](const Layer& layer) {
    return layer.units * element_bytes <= vector_bytes(Isa::avx2);
  };
  const bool all_tiny = std::all_of(network.layers().begin(), network.layers().end(), tiny);
  return all_tiny ? std::min(widest, Isa::avx2) : widest;
}

void split_threads(Plan& plan, const CostModel& model, int threads, Index most_teams) {
  double best = model.cycles(1, 1);
  if (best < kStartCycles) return;
  for (int teams = 1; teams <= std::min<Index>(threads, most_teams); ++teams) {
    for (int members = 1; members <= threads / teams; ++members) {
      const double cycles = model.cycles(teams, members);
      if (cycles < best) best = cycles, plan.teams = teams, plan.members = members;
    }
  }
}

// In training each team after the first has gradients of its own. They may take the room of one
// more copy of the weights, or a tenth of the saved states, or a few megabytes.
Index affordable_teams(const Network& network, Index rows, Index element_bytes) {
  double weights = 0, states = 0;
  for (const Layer& layer : network.layers()) {
    weights += 1.0 * layer.units * (layer.inputs + layer.units);
    states += 1.0 * layer.units * rows;
  }
  const double room = std::max({weights, states / 10, 4e6 / element_bytes});
  return 1 + static_cast<Index>(room / weights);
}

// Packing costs about as much as 12 rows. Unpacked, each row pays for adding up its lanes.
bool repays_packing(Index rows, Index depth, Index lanes) {
  return rows * (0.15 + 8.0 * lanes / depth) > 12;
}

Index choose_group_size(const Network& network, Index runs, int teams, bool training) {
  constexpr Index kLargest = 32 * kTileRows, kSmallest = 4 * kTileRows;
  // Gradients between stages are held for a whole group, so there smaller groups save memory.
  const bool staged = training && network.passes().back().stage > 0;
  return staged ? std::clamp(runs / (4 * teams), kSmallest, kLargest) : kLargest;
}

// A block's input and output take half of the L2 cache, as long as that leaves enough rows to pay
// for fetching the weights and updating their gradients.
Index choose_block_rows(Index row_bytes, Index l2_bytes) {
  return std::clamp<Index>(l2_bytes / (4 * row_bytes), 192, 384);
}

}  // namespace

Plan make_plan(const Network& network, const Schedule& schedule, Index element_bytes, bool training,
               const Machine& machine, const Overrides& overrides) {
  Plan plan{};
  plan.isa = overrides.isa.value_or(choose_isa(network, element_bytes, machine.isa));
  plan.teams = plan.members = 1;
  Index most_teams = schedule.runs();
  if (training) {
    most_teams = std::min(most_teams, affordable_teams(network, schedule.rows(), element_bytes));
  }
  split_threads(plan, {network, schedule, element_bytes, training, plan.isa, machine.l2_bytes},
                machine.threads, most_teams);
  plan.teams = overrides.teams.value_or(plan.teams);
  plan.members = overrides.members.value_or(plan.members);

  const Index row_bytes = network.widest() * element_bytes;
  const Index group_size = overrides.group_size.value_or(
      choose_group_size(network, schedule.runs(), plan.teams, training));
  const Index block_rows =
      overrides.block_rows.value_or(choose_block_rows(row_bytes, machine.l2_bytes));
  plan.group_size = std::clamp<Index>(schedule.runs(), 1, group_size);
  plan.block_rows = std::max(std::min(block_rows, schedule.rows()), plan.group_size);
  plan.prefetch = overrides.prefetch.value_or(schedule.rows() > 4 * machine.l2_bytes / row_bytes);

  const Index lanes = vector_bytes(plan.isa) / element_bytes;
  const auto packs = [&](Index rows, Index depth) {
    return depth < lanes || overrides.pack.value_or(repays_packing(rows, depth, lanes));
  };
  for (const Layer& layer : network.layers()) {
    // A first step from a zero state has no recurrent product.
    const Index recurrent_rows = schedule.rows() - (layer.has_state ? 0 : schedule.runs());
    plan.packing.push_back(
        {packs(schedule.rows(), layer.inputs), packs(recurrent_rows, layer.units)});
  }
  return plan;
}

}  // namespace fastrnn
