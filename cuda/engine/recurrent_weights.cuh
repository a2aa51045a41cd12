// Each layer's w_hh as its recurrence reads it.
#pragma once

#include <vector>

#include "engine/copier.cuh"
#include "engine/tape.cuh"

namespace fastrnn::cuda {

// A padded copy is needed only where a persistent kernel cannot read the given rows in whole runs.
template <class S>
class RecurrentWeights {
 public:
  template <class Call>
  void lay_out(Arena& arena, const Job& job, const Call& call, bool backward) {
    layers_.clear();
    for (const Layer& layer : job.network.layers()) {
      const S* const given = call.layers[layers_.size()].weights.w_hh.data;
      const auto first = reinterpret_cast<std::uintptr_t>(given) / sizeof(S);
      const bool is_ragged = plan_of(job, layers_.size(), backward).kernel &&
                             (first | layer.outputs) % kWeightRun != 0;
      const Matrix<S> copy =
          is_ragged ? arena.take_matrix<S>(layer.sums(), round_up(layer.outputs, kWeightRun))
                    : Matrix<S>{};
      layers_.push_back({given, layer.sums(), layer.outputs, copy});
    }
  }

  void add_copies(Copier<S>& copies) const {
    for (const auto& [given, height, width, copy] : layers_) {
      if (copy) copies.add_matrix(copy, given, height, width);
    }
  }

  Matrix<const S> operator[](Index layer) const {
    const auto& [given, height, width, copy] = layers_[layer];
    return copy ? copy : Matrix<const S>{given, width};
  }

 private:
  struct OfLayer {
    const S* given;
    Index height, width;
    Matrix<S> copy;
  };

  std::vector<OfLayer> layers_;
};

}  // namespace fastrnn::cuda
