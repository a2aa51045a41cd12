// What a forward pass keeps for the backward pass: its own copy of everything that will be read.
#pragma once

#include <vector>

#include "cpu/call.h"
#include "cpu/pack.h"
#include "cpu/pointwise.h"
#include "cpu/rows.h"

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
    Panels<T> w_ih, w_hh, w_hr;  // Packed for the backward products.
    Matrix<T> initial_h;
    SavedRows<T> rows;
  };

  std::vector<Matrix<T>> levels;  // x and then each level's output, before any dropout.
  std::vector<SavedLayer> layers;

  Matrix<T> output(const Layer& layer) const {
    return levels[layer.level + 1].from(0, layer.column);
  }

  void lay_out(Arena& arena, const Job& job) {
    const Network& network = job.network;
    const Index rows = job.schedule.rows();
    const auto take = [&](bool needed, Index height, Index width) {
      return needed ? arena.take_matrix<T>(height, width) : Matrix<T>{};
    };
    levels.resize(network.levels() + 1);
    for (Index level = 0; level <= network.levels(); ++level) {
      levels[level] = arena.take_matrix<T>(rows, network.width(level));
    }
    layers.clear();
    for (const Layer& layer : network.layers()) {
      layers.push_back(
          {take_panels<T>(arena, layer.sums(), layer.inputs),
           take_panels<T>(arena, layer.sums(), layer.outputs),
           layer.projects ? take_panels<T>(arena, layer.outputs, layer.units) : Panels<T>{},
           take(layer.has_state, job.schedule.sequences(), layer.outputs),
           {take(layer.cell.kept, rows, kept_width<T>(layer.units, layer.cell)),
            take(layer.has_inner_product(), rows, layer.units)}});
    }
    arena.take<T>(kLanes<T>);  // Rows are read in whole vectors.
  }

  void save_layer(const Job& job, Index index, const typename ForwardCall<T>::LayerArrays& given,
                  const Team& everyone) const {
    const Layer& layer = job.network.layers()[index];
    const SavedLayer& saved = layers[index];
    pack(saved.w_ih, given.weights.w_ih, layer.sums(), share_of<T>(everyone, layer.inputs));
    pack(saved.w_hh, given.weights.w_hh, layer.sums(), share_of<T>(everyone, layer.outputs));
    if (layer.projects)
      pack(saved.w_hr, given.weights.w_hr, layer.outputs, share_of<T>(everyone, layer.units));
    if (!layer.has_state) return;
    copy_rows(saved.initial_h, given.initial.h, everyone.share(job.schedule.sequences()),
              {0, layer.outputs});
  }
};

}  // namespace fastrnn::FASTRNN_ISA
