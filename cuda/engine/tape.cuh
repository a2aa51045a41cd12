// What outlives a level: the schedule, the levels' outputs and, for training, copies of the inputs.
#pragma once

#include <vector>

#include "engine.h"
#include "kernels/lanes.cuh"
#include "runtime/memory.h"

namespace fastrnn::cuda {

// The one or two layers of a level, as indices.
inline Range layers_of(const Network& network, Index level) {
  Range range;
  for (const Layer& layer : network.layers()) {
    range.begin += layer.level < level;
    range.end += layer.level <= level;
  }
  return range;
}

template <class S>
struct Tape {
  struct SavedLayer {
    S *w_ih = nullptr, *w_hh = nullptr, *previous_h = nullptr;
  };

  Schedule schedule;
  Index rows;
  // x and then each level's output. Inference has only those between levels, in two arrays.
  std::vector<S*> levels;
  std::vector<SavedLayer> layers;

  void lay_out(Arena& arena, const Job& job) {
    const Network& network = job.network;
    const auto take = [&](Index height, Index width) {
      return arena.take_matrix<S>(height, width).data;
    };
    rows = checked_size(job.steps, job.sequences);
    schedule = {job.steps, job.sequences, job.batch_first,
                job.has_extents ? arena.take<int>(job.sequences) : nullptr,
                job.has_flags ? arena.take<std::uint8_t>(rows) : nullptr};
    levels.assign(network.levels() + 1, nullptr);
    layers.assign(network.layers().size(), {});
    if (!job.save) {
      for (Index level = 1; level < network.levels(); ++level)
        levels[level] = level > 2 ? levels[level - 2] : take(rows, network.widest_output());
      return;
    }
    for (Index level = 0; level <= network.levels(); ++level)
      levels[level] = take(rows, network.width(level));
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = network.layers()[i];
      layers[i] = {take(layer.units, layer.inputs), take(layer.units, layer.units),
                   take(rows, layer.units)};
    }
  }

  Recurrence<S> recurrence(const Network& network, const Layer& layer, const S* w_hh) const {
    const int units = layer.units, width = network.width(layer.level + 1);
    return {schedule,       units,      width,         strides(units),
            strides(width), layer.kind, layer.reverse, w_hh};
  }

  Strides strides(int width) const {
    if (schedule.batch_first) return {width, Index{schedule.steps} * width};
    return {schedule.sequences * width, width};
  }
};

// A layer's columns in an array of its level, which may be absent.
template <class S>
S* columns_of(const Layer& layer, S* level_array) {
  return level_array ? level_array + layer.column : nullptr;
}

}  // namespace fastrnn::cuda
