// What a forward pass keeps for the backward pass: its own copy of everything that will be read.
#pragma once

#include <vector>

#include "call.h"
#include "cpu/pack.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct Tape {
  struct SavedLayer {
    Panels<T> w_ih, w_hh;  // Packed for the backward products.
    Matrix<T> initial_state;
  };

  Tape() = default;
  Tape(Arena& arena, const Job& job) {
    const Network& network = job.network;
    for (Index level = 0; level <= network.levels(); ++level) {
      levels.push_back(arena.take_matrix<T>(job.schedule.rows(), network.width(level)));
    }
    arena.take<T>(kLanes<T>);  // The last row is read in whole vectors.
    for (const Layer& layer : network.layers()) {
      layers.push_back({take_panels<T>(arena, layer.units, layer.inputs),
                        take_panels<T>(arena, layer.units, layer.units),
                        layer.has_state ? arena.take_matrix<T>(job.schedule.sequences(), layer.units)
                                        : Matrix<T>{}});
    }
  }

  // x and then each level's output: counted steps only, in the schedule's order, with no padding.
  std::vector<Matrix<T>> levels;
  std::vector<SavedLayer> layers;
};

}  // namespace fastrnn::FASTRNN_ISA
