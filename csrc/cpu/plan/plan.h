// Decides how a call runs on the CPU. A plan is plain data that follows from shapes and hardware.
#pragma once

#include <optional>
#include <vector>

#include "core/network.h"
#include "cpu/plan/format.h"
#include "cpu/plan/schedule.h"
#include "runtime/isa.h"

namespace fastrnn {

struct Machine {
  Isa isa;           // The widest that may be used.
  int (*threads)();  // Counting them would slow a small call down.
  Index l2_bytes;
};

// Whether a pass packs a layer's matrices, or reads them where they are.
using Packing = MatrixFlags;

// How the threads share the work.
struct Split {
  int teams = 1;          // Teams split the batch and never wait for each other.
  int members = 1;        // A team's threads split the units and meet at every step,
  bool pipeline = false;  // or else take turns at the blocks of time.

  // A replica is the threads that work on the same rows: a team, or one thread of a pipeline.
  // As in data parallelism, each has weight gradients of its own.
  int threads_per_replica() const { return pipeline ? 1 : members; }
  int replicas() const { return pipeline ? teams * members : teams; }
};

struct Plan : Split {
  Isa isa;
  Format format;        // Of the products that are packed and large enough.
  Index group_size;     // Runs that advance together.
  Index block_rows;     // The size of a block of time.
  bool prefetch;        // Whether the rows are too many to be in cache already.
  bool brief;           // Whether it is too short to gain from releasing the GIL.
  bool shares_weights;  // Whether all replicas read one packed copy, or each packs its own.
  struct LayerPacking {
    Packing forward, backward;
  };
  std::vector<LayerPacking> packing;

  int weight_copies() const { return shares_weights ? 1 : replicas(); }
};

// Choices that tests and experiments take away from the planner.
struct Overrides {
  std::optional<Isa> isa;
  std::optional<int> threads, teams, members;
  std::optional<Index> group_size, block_rows;
  std::optional<bool> pack, prefetch, pipeline;
};

// About 0.1 ms. Beside a busy Python thread, getting the GIL back takes 5 ms.
constexpr double kBriefCycles = 500'000;

Isa choose_isa(const Network& network, Index element_bytes, Isa widest);

// What a prepared model's `packed` points to. Each instruction set derives its own.
struct PackedModel {
  Isa isa;
  Format format;
};

// For weights that are prepared for calls of any size.
Packing lasting_packing(const Layer& layer, Isa isa, Format format, Index element_bytes);

// `prepared` is null unless the weights are already packed, which then settles the format.
Plan make_plan(const Network& network, const Schedule& schedule, Index element_bytes, bool training,
               Precision precision, const PackedModel* prepared, const Machine& machine,
               const Overrides& overrides);

}  // namespace fastrnn
