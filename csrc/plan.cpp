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
constexpr double kL2BytesPerCycle = 30, kL3BytesPerCycle = 12;
constexpr double kPeerBytesPerCycle = 6;  // Reading what another core has just written.
constexpr double kMeetingCycles = 800;
constexpr double kStartCycles = 15'000, kStartCyclesPerThread = 1'000;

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
    for (const Layer& layer : network_.layers()) total += layer_cycles(layer, rows, steps, teams, members);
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
    return 2 * pass + product(layer.inputs + layer.units, 1) + 4 * exchange;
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

void size_blocks(Plan& plan, const Network& network, const Schedule& schedule, Index element_bytes,
                 bool training, Index l2_bytes) {
  constexpr Index kFullGroup = 8 * kTileRows, kFewestRows = 96, kMostRows = 384, kGradientRows = 192;
  // A block's input and output take half of the L2 cache.
  const Index fitting = l2_bytes / (4 * element_bytes * network.widest());
  plan.forward_rows = std::clamp(fitting, kFewestRows, kMostRows);
  plan.backward_rows = std::max(plan.forward_rows, kGradientRows);
  plan.group_size = 2 * kFullGroup;
  // Gradients between stages are held for a whole group, so smaller groups save memory.
  if (training && network.passes().back().stage > 0) {
    plan.group_size = std::clamp(schedule.runs() / (4 * plan.teams), kFullGroup / 2, plan.group_size);
  }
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

  size_blocks(plan, network, schedule, element_bytes, training, machine.l2_bytes);
  plan.group_size = std::min(overrides.group_size.value_or(plan.group_size), std::max<Index>(schedule.runs(), 1));
  for (Index* rows : {&plan.forward_rows, &plan.backward_rows}) {
    *rows = std::max(std::min(overrides.block_rows.value_or(*rows), schedule.rows()), plan.group_size);
  }

  const Index lanes = vector_bytes(plan.isa) / element_bytes;
  const auto packs = [&](Index rows, Index depth) {
    return depth < lanes || overrides.pack.value_or(repays_packing(rows, depth, lanes));
  };
  for (const Layer& layer : network.layers()) {
    // A first step from a zero state has no recurrent product.
    const Index recurrent_rows = schedule.rows() - (layer.has_state ? 0 : schedule.runs());
    plan.packing.push_back({packs(schedule.rows(), layer.inputs), packs(recurrent_rows, layer.units)});
  }
  return plan;
}

}  // namespace fastrnn
