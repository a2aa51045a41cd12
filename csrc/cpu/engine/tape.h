// What a forward pass keeps for the backward pass: its own copy of all but the weights.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/engine/pointwise.h"
#include "cpu/engine/rows.h"
#include "cpu/job.h"

namespace fastrnn::FASTRNN_ISA {

// What a gated layer saves of each row, besides its output.
template <class T>
struct SavedRows {
  Matrix<T> kept;      // By its cell.
  Matrix<T> operands;  // Of its inner product.

  SavedRows from(Index row) const { return {kept.from(row), operands.from(row)}; }
};

// Rows are the counted steps only, in the schedule's order, with no padding.
template <class T>
struct Tape {
  struct SavedLayer {
    Matrix<T> initial_h;
    SavedRows<T> rows;
  };

  std::vector<Matrix<T>> levels;  // x and then each level's output, before any dropout.
  std::vector<SavedLayer> layers;

  Matrix<T> output(const Layer& layer) const {
    return levels[layer.level + 1].from(0, layer.column);
  }

  // A gated cell's output is needed only as the state before a further step.
  static bool reads_top_output(const Job& job) {
    const auto keeps_nothing = [](const Layer& layer) { return layer.cell.kept == 0; };
    return job.schedule.longest() > 1 || std::ranges::any_of(job.network.layers(), keeps_nothing);
  }

  void lay_out(Arena& arena, const Job& job) {
    const Network& network = job.network;
    const Index rows = job.schedule.rows();
    const auto take = [&](bool needed, Index height, Index width) {
      return needed ? arena.take_matrix<T>(height, width) : Matrix<T>{};
    };
    levels.resize(network.levels() + 1);
    for (Index level = 0; level <= network.levels(); ++level) {
      levels[level] =
          take(level < network.levels() || reads_top_output(job), rows, network.width(level));
    }
    layers.clear();
    for (const Layer& layer : network.layers()) {
      layers.push_back({take(layer.has_state, job.schedule.sequences(), layer.outputs),
                        {take(layer.cell.kept, rows, kept_width<T>(layer.units, layer.cell)),
                         take(layer.has_inner_product(), rows, layer.units)}});
    }
    arena.take<T>(kLanes<T>);  // Rows are read in whole vectors.
  }
};

}  // namespace fastrnn::FASTRNN_ISA
