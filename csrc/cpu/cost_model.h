// Rough estimates of time, for the planner to choose between ways of running a call.
#pragma once

#include "cpu/schedule.h"
#include "network.h"
#include "runtime/isa.h"

namespace fastrnn {

struct CostModel {
  const Network& network;
  const Schedule& schedule;
  Index element_bytes;
  bool training;
  Isa isa;
  Index l2_bytes;

  Index lanes() const { return vector_bytes(isa) / element_bytes; }

  // The whole call, with the threads split in this way.
  double cycles(int teams, int members) const;

  // Whether a call of so many cycles could gain from more threads.
  static bool repays_threads(double cycles);

  // Whether `rows` products with a [units, depth] matrix are faster if it is packed first.
  bool repays_packing(Index rows, Index units, Index depth) const;

 private:
  double layer_cycles(const Layer& layer, double rows, double steps, int teams, int members) const;
};

}  // namespace fastrnn
