// Rough estimates of time, for the planner to choose between ways of running a call.
#pragma once

#include "cpu/plan/plan.h"
#include "cpu/plan/product_costs.h"

namespace fastrnn {

struct CostModel {
  const Network& network;
  const Schedule& schedule;
  Index element_bytes;
  bool training;
  Isa isa;
  Format format;
  Index l2_bytes;
  std::optional<bool> forced_packing;  // It is taken to be free.
  bool prepared;                       // Whether the forward pass finds its weights packed.

  // The whole call, with the threads split in this way.
  double cycles(Split split) const;

  // The part of it that goes on setting the threads to work.
  double start_cycles(int threads) const;

  // In rows. A pipeline needs enough blocks that its threads seldom wait at the two ends.
  Index longest_block(Split split) const;

  // Which of a layer's matrices make the call faster if they are packed first.
  Plan::LayerPacking packing(const Layer& layer, Split split) const;

  // Whether a packed copy of the weights for each replica would take too much memory.
  bool shares_weights(Split split) const;

  // Whether a call of so many cycles could gain from more threads.
  static bool repays_threads(double cycles);

 private:
  // What one team does, if no turns are taken.
  struct Work {
    double rows, steps, blocks;
    double packing_cycles_per_byte;
  };
  struct LayerProducts {
    ProductCosts w_ih, w_hh, inner;
  };
  struct LayerCycles {
    double inputs, recurrence;  // Each once going forward, and once going back.
    double gradients, copies;
  };

  Index lanes() const { return vector_bytes(isa) / element_bytes; }
  double weight_bytes() const { return network.weight_count() * element_bytes / terms_of(format); }

  Work work_of_team(Split split) const;
  LayerProducts products(const Layer& layer, const Work& work, Split split) const;
  bool packs(const ProductCosts& product, const Work& work) const;
  bool packs_going_back(const ProductCosts& product) const;
  LayerCycles layer_cycles(const Layer& layer, const Work& work, Split split) const;
  double pass_cycles(const Pass& pass, const Work& work, Split split) const;
};

}  // namespace fastrnn
