// The backward pass. For each level, from the top: both recurrences at once, then a product over
// all steps for each gradient.
#pragma once

#include "engine/recurrence.cuh"
#include "engine/tape.cuh"
#include "kernels/bulk.cuh"

namespace fastrnn::cuda {

template <class S>
class Backward {
 public:
  Backward(const Job& job, const BackwardCall<S>& call, const Context& context)
      : job_(job), network_(job.network), call_(call), stream_(context.stream) {
    Arena saved(job.tape);
    tape_.lay_out(saved, job);
    Arena::place(context.allocate_scratch, [&](Arena& arena) {
      const Index width = network_.widest_output();
      blas_workspace_ = arena.take<char>(Blas::kWorkspaceBytes);
      dz_ = arena.take_matrix<S>(tape_.rows, width).data;
      between_levels_ = arena.take_matrix<S>(tape_.rows, network_.levels() > 1 ? width : 0).data;
      bias_sums_ = arena.take_matrix<double>(job.sequences, width).data;
      Index elements = 0;
      for (const Layer& layer : network_.layers()) {
        for (const Index size : {layer.units * layer.inputs, layer.units * layer.units})
          elements = std::max(elements, size * pieces_for(size));
      }
      pieces_ = arena.take<float>(elements);
      launcher_.lay_out(arena, job);
    });
  }

  void run() const {
    const Blas blas(job_.device, stream_, blas_workspace_);
    for (Index level = network_.levels() - 1; level >= 0; --level) {
      const Range layers = layers_of(network_, level);
      run_recurrences(level, layers, blas);
      for (Index i = layers.begin; i < layers.end; ++i) take_gradients(i, blas);
    }
  }

 private:
  void run_recurrences(Index level, Range layers, const Blas& blas) const {
    const S* const dy = level + 1 == network_.levels() ? call_.dy : between_levels_;
    typename BackwardLane<S>::Arrays directions[2];
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      directions[i - layers.begin] = {tape_.recurrence(network_, layer, tape_.layers[i].w_hh),
                                      columns_of(layer, tape_.levels[level + 1]),
                                      columns_of(layer, dy),
                                      call_.layers[i].final_gradient,
                                      call_.layers[i].initial_gradient,
                                      dz_of(layer),
                                      bias_sums_of(layer)};
    }
    launcher_.run(job_.plans[level], directions, layers.size(), blas, stream_);
  }

  void take_gradients(Index index, const Blas& blas) const {
    const Layer& layer = network_.layers()[index];
    const auto& saved = tape_.layers[index];
    const auto& results = call_.layers[index];
    const Operand dz = operand(dz_of(layer), tape_.rows, layer.units);
    sum_over_rows(results.w_ih, layer, tape_.levels[layer.level], layer.inputs, blas);
    sum_over_rows(results.w_hh, layer, saved.previous_h, layer.units, blas);
    const BiasGradient<S> bias{bias_sums_of(layer), job_.sequences, static_cast<int>(layer.units),
                               results.b_ih, results.b_hh};
    launch(total_bias_gradient<S>, plain_grid(layer.units * kWarp), bias, stream_);
    if (S* const dx = layer.level == 0 ? call_.dx : between_levels_) {
      blas.multiply(dx, dz, operand(saved.w_ih, layer.units, layer.inputs),
                    /*accumulate=*/layer.column > 0);
    }
  }

  // One float32 sum over 100,000 rows would have ten times the error of a sum of short pieces.
  Index pieces_for(Index size) const {
    constexpr Index kShortestPiece = 1024, kMostPieces = 256, kMostElements = 16 << 20;
    if (!std::is_same_v<S, float>) return 0;
    return std::min({tape_.rows / kShortestPiece, kMostPieces, kMostElements / size});
  }

  // result = dz' * values
  void sum_over_rows(S* result, const Layer& layer, const S* values, Index width,
                     const Blas& blas) const {
    const S* const dz = dz_of(layer);
    const Index size = layer.units * width, pieces = pieces_for(size);
    if constexpr (std::is_same_v<S, float>) {
      if (pieces > 1) {
        const Index rows = tape_.rows / pieces, done = rows * pieces, left = tape_.rows - done;
        blas.multiply_pieces(pieces_, operand(dz, rows, layer.units), operand(values, rows, width),
                             pieces);
        blas.multiply(pieces_, operand(dz + done * layer.units, left, layer.units).transpose(),
                      operand(values + done * width, left, width), /*accumulate=*/true);
        return launch(add_pieces<S>, plain_grid(size), Pieces<S>{pieces_, pieces, size, result},
                      stream_);
      }
    }
    blas.multiply(result, operand(dz, tape_.rows, layer.units).transpose(),
                  operand(values, tape_.rows, width));
  }

  S* dz_of(const Layer& layer) const { return dz_ + tape_.rows * layer.column; }
  double* bias_sums_of(const Layer& layer) const {
    return bias_sums_ + job_.sequences * layer.column;
  }

  const Job& job_;
  const Network& network_;
  const BackwardCall<S>& call_;
  Stream stream_;
  Tape<S> tape_;
  char* blas_workspace_;
  S* dz_;              // One [rows, H] array for each direction.
  S* between_levels_;  // A level's recurrences have read it before its products overwrite it.
  double* bias_sums_;
  float* pieces_;
  RecurrenceLauncher<BackwardLane<S>> launcher_;
};

}  // namespace fastrnn::cuda
