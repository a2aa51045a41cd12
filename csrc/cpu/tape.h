// What a forward pass keeps for the backward pass: its own copy of everything that will be read.
#pragma once

#include <vector>

#include "call.h"
#include "cpu/pack.h"
#include "cpu/rows.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct Tape {
  struct SavedLayer {
    Panels<T> w_ih, w_hh;  // Packed for the backward products.
    Matrix<T> initial_state;
  };

  // x and then each level's output: counted steps only, in the schedule's order, with no padding.
  std::vector<Matrix<T>> levels;
  std::vector<SavedLayer> layers;

  void lay_out(Arena& arena, const Job& job) {
    const Network& network = job.network;
    levels.resize(network.levels() + 1);
    for (Index level = 0; level <= network.levels(); ++level) {
      levels[level] = arena.take_matrix<T>(job.schedule.rows(), network.width(level));
    }
    layers.clear();
    for (const Layer& layer : network.layers()) {
      layers.push_back({take_panels<T>(arena, layer.units, layer.inputs),
                        take_panels<T>(arena, layer.units, layer.units),
                        layer.has_state
                            ? arena.take_matrix<T>(job.schedule.sequences(), layer.units)
                            : Matrix<T>{}});
    }
    arena.take<T>(kLanes<T>);  // Rows are read in whole vectors.
  }

  void save_layer(const Job& job, Index index, const typename ForwardCall<T>::LayerArrays& given,
                  const Team& everyone) const {
    const Layer& layer = job.network.layers()[index];
    const SavedLayer& saved = layers[index];
    pack(saved.w_ih, given.weights.w_ih, layer.units, share_of<T>(everyone, layer.inputs));
    pack(saved.w_hh, given.weights.w_hh, layer.units, share_of<T>(everyone, layer.units));
    if (!layer.has_state) return;
    copy_rows(saved.initial_state, given.initial_state, everyone.share(job.schedule.sequences()),
              {0, layer.units});
  }
};

}  // namespace fastrnn::FASTRNN_ISA
