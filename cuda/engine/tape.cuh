// What outlives a level: the schedule, the values between levels and, for training, what backward
// needs apart from the weights.
#pragma once

#include <algorithm>
#include <optional>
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

inline const Plan& plan_of(const Job& job, Index layer, bool backward = false) {
  const auto has_layer = [&](const Launch& launch) { return layer < launch.layers.end; };
  return std::find_if(job.launches.begin(), job.launches.end(), has_layer)->plan_of(backward);
}

// Null stands for what a call does not need.
template <class S>
struct Tape {
  struct SavedLayer {
    S *previous_h, *inner_operands;
    Sum<S>* kept;
  };

  Schedule schedule;
  std::int64_t* seed;
  // For each level. An input is the output below it, unless dropout would spoil that for backward.
  std::vector<S*> inputs, outputs;
  std::vector<SavedLayer> layers;

  void lay_out(Arena& arena, const Job& job) {
    // One piece, so that one launch can bring both from the host.
    const Index numbers = job.has_extents * job.sequences + job.packed * (job.sequences + Index{1});
    int* const extents = arena.take<int>(numbers);
    const int sequences = job.sequences;
    schedule = {static_cast<int>(job.steps),
                sequences,
                job.packed || job.batch_first ? 1 : sequences,
                job.batch_first,
                job.has_extents ? extents : nullptr,
                job.has_flags ? arena.take<std::uint8_t>(job.rows) : nullptr,
                job.packed && extents ? extents + job.sequences : nullptr};
    seed = job.save && job.seed_on_device ? arena.take<std::int64_t>(1) : nullptr;
    lay_out_levels(arena, job);
    layers.assign(job.network.layers().size(), {});
    for (std::size_t i = 0; job.save && i < layers.size(); ++i) {
      const Layer& layer = job.network.layers()[i];
      layers[i] = {take(arena, job.rows, layer.outputs),
                   take(arena, job.rows, layer.has_inner_product() * layer.units),
                   arena.take_matrix<Sum<S>>(job.rows, layer.cell.kept * layer.units).data};
    }
  }

  Recurrence<S> recurrence(const Job& job, const Layer& layer, Matrix<const S> w_hh, const S* w_hr,
                           const std::int64_t* device_seed) const {
    return {schedule,
            {job.dropout, device_seed},
            static_cast<int>(layer.level),
            static_cast<int>(layer.units),
            static_cast<int>(layer.outputs),
            static_cast<int>(job.network.width(layer.level + 1)),
            layer.kind,
            layer.reverse,
            layer.reverse ? kRestartsReversed : kRestartsForward,
            w_hh.data,
            w_hr,
            static_cast<int>(w_hh.stride)};
  }

 private:
  static S* take(Arena& arena, Index height, Index width) {
    return arena.take_matrix<S>(height, width).data;
  }

  void lay_out_levels(Arena& arena, const Job& job) {
    const Network& network = job.network;
    const Index levels = network.levels();
    inputs.assign(levels, nullptr);
    outputs.assign(levels, nullptr);
    if (job.save || job.packed || job.dropout.drops_input(0))
      inputs[0] = take(arena, job.rows, network.width(0));
    // Without a backward pass, a level's output replaces its input, which its products have read by
    // then. A recurrence that reads the input itself needs a second array.
    std::optional<S*> current, spare;
    const auto reused = [&](Index level) {
      const Range range = layers_of(network, level);
      if (plan_of(job, range.begin).fuses_input || plan_of(job, range.end - 1).fuses_input)
        current.swap(spare);
      if (!current) current = take(arena, job.rows, network.widest_output());
      return *current;
    };
    for (Index level = 0; level < levels; ++level) {
      const auto fresh = [&] { return take(arena, job.rows, network.width(level + 1)); };
      const bool top = level + 1 == levels,
                 read_again = job.save && backward_reads_h(network, level);
      if (!top || job.packed || read_again) outputs[level] = job.save ? fresh() : reused(level);
      if (!top)
        inputs[level + 1] =
            read_again && job.dropout.drops_input(level + 1) ? fresh() : outputs[level];
    }
  }

  static bool backward_reads_h(const Network& network, Index level) {
    const Range range = layers_of(network, level);
    return network.layers()[range.begin].cell.kept == 0 ||
           network.layers()[range.end - 1].cell.kept == 0;
  }
};

// A layer's columns in an array of its level, which may be absent.
template <class S>
S* columns_of(const Layer& layer, S* level_array) {
  return level_array ? level_array + layer.column : nullptr;
}

// Scratch memory for one level at a time, of `size_of(layer)` elements for each of its layers.
template <class T>
class LevelScratch {
 public:
  template <class SizeOf>
  void lay_out(Arena& arena, const Network& network, SizeOf size_of) {
    Index sizes[2] = {};
    for (const Layer& layer : network.layers())
      sizes[layer.column > 0] = std::max<Index>(sizes[layer.column > 0], size_of(layer));
    for (int half = 0; half < 2; ++half) halves_[half] = arena.take<T>(sizes[half]);
  }

  T* operator[](const Layer& layer) const { return halves_[layer.column > 0]; }

 private:
  T* halves_[2];
};

}  // namespace fastrnn::cuda
