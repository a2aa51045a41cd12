// The backward pass. For each level, from the top: its recurrences, then a product over all steps
// for each gradient.
#pragma once

#include "engine/copier.cuh"
#include "engine/recurrence.cuh"
#include "engine/row_sums.cuh"
#include "engine/tape.cuh"
#include "kernels/backward_lane.cuh"

namespace fastrnn::cuda {

template <class S>
class Backward {
  using Packed = typename RowCopy<S>::Packed;

 public:
  Backward(const Job& job, const BackwardCall<S>& call, const Context& context)
      : job_(job), network_(job.network), call_(call), stream_(context.stream) {
    Arena saved(job.tape);
    tape_.lay_out(saved, job);
    Arena::place(context.allocate_scratch, [&](Arena& arena) { lay_out(arena); });
  }

  void run() const {
    const Blas blas(job_.device, stream_, blas_workspace_);
    const S* dy = call_.dy;
    if (dy && job_.packed) {
      copy_rows({between_levels_, dy, network_.width(network_.levels()), Packed::source});
      dy = between_levels_;
    }
    for (Index level = network_.levels() - 1; level >= 0; --level) {
      launcher_.run(job_, level, [&](Index index) { return arrays_of(index, dy); }, blas, stream_);
      const Range layers = layers_of(network_, level);
      for (Index i = layers.begin; i < layers.end; ++i) take_weight_gradients(i, blas);
      if (level > 0 || call_.dx) take_input_gradient(level, layers, blas);
      dy = between_levels_;
    }
  }

 private:
  static Index bias_columns(const Layer& layer) { return layer.sum_gradients() * layer.units; }

  void lay_out(Arena& arena) {
    const Index rows = job_.rows;
    blas_workspace_ = arena.take<char>(kBlasWorkspaceBytes);
    dsums_.lay_out(arena, network_,
                   [&](const Layer& layer) { return checked_size(rows, layer.sums()); });
    dinput_sums_.lay_out(arena, network_, [&](const Layer& layer) {
      return checked_size(rows, layer.cell.scales_last_sum * layer.sums());
    });
    dprojected_.lay_out(arena, network_, [&](const Layer& layer) {
      return checked_size(rows, layer.projects * layer.outputs);
    });
    bias_sums_.lay_out(arena, network_,
                       [&](const Layer& layer) { return job_.sequences * bias_columns(layer); });
    const Index width = job_.packed             ? network_.widest()
                        : network_.levels() > 1 ? network_.widest_output()
                                                : 0;
    between_levels_ = arena.take_matrix<S>(rows, width).data;
    row_sums_.lay_out(arena, job_);
    launcher_.lay_out(arena, job_);
  }

  BackwardArrays<S> arrays_of(Index index, const S* dy) const {
    const Layer& layer = network_.layers()[index];
    const auto& saved = tape_.layers[index];
    const auto& gradients = call_.layers[index];
    return {tape_.recurrence(job_, layer, saved.w_hh, saved.w_hr, tape_.seed),
            columns_of(layer, tape_.outputs[layer.level]),
            saved.kept,
            columns_of(layer, dy),
            gradients.final.h,
            gradients.final.c,
            gradients.initial.h,
            gradients.initial.c,
            dsums_[layer],
            dinput_sums_of(layer),
            dprojected_[layer],
            bias_sums_[layer]};
  }

  void take_weight_gradients(Index index, const Blas& blas) const {
    const Layer& layer = network_.layers()[index];
    const auto& saved = tape_.layers[index];
    const Weights<S>& results = call_.layers[index].weights;
    const auto sum = [&](S* result, Matrix<const S> left, Index height, const S* right,
                         Index width) {
      row_sums_.multiply(result, left, height, right, width, blas, stream_);
    };
    const Matrix<const S> dsums{dsums_[layer], layer.sums()};
    const Index from_h = layer.sums_from_h();
    sum(results.w_ih, {dinput_sums_of(layer), layer.sums()}, layer.sums(),
        tape_.inputs[layer.level], layer.inputs);
    sum(results.w_hh, dsums, from_h, saved.previous_h, layer.outputs);
    if (layer.cell.gates_last_operand) {
      sum(results.w_hh + from_h * layer.units, dsums.from(0, from_h), layer.units,
          saved.inner_operands, layer.units);
    }
    if (layer.projects) {
      sum(results.w_hr, {dprojected_[layer], layer.outputs}, layer.outputs, saved.inner_operands,
          layer.units);
    }
    const BiasGradient<S> bias{bias_sums_[layer],
                               job_.sequences,
                               static_cast<int>(bias_columns(layer)),
                               static_cast<int>(layer.sums()),
                               results.b_ih,
                               results.b_hh};
    launch(total_bias_gradient<S>, plain_grid(bias_columns(layer) * kWarp), bias, stream_);
  }

  void take_input_gradient(Index level, Range layers, const Blas& blas) const {
    const bool repacks = level == 0 && job_.packed, drops = job_.dropout.drops_input(level);
    S* const dx = level == 0 && !repacks ? call_.dx : between_levels_;
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      blas.multiply(dx, operand(dinput_sums_of(layer), job_.rows, layer.sums()),
                    operand(tape_.layers[i].w_ih, layer.sums(), layer.inputs),
                    /*accumulate=*/layer.column > 0);
    }
    if (repacks || drops) {
      copy_rows({repacks ? call_.dx : dx, dx, network_.width(level),
                 repacks ? Packed::target : Packed::neither, drops, level});
    }
  }

  void copy_rows(const RowCopy<S>& copy) const {
    Copier<S>(job_, tape_.schedule, tape_.seed).add_rows(copy).run(stream_);
  }

  S* dinput_sums_of(const Layer& layer) const {
    return layer.cell.scales_last_sum ? dinput_sums_[layer] : dsums_[layer];
  }

  const Job& job_;
  const Network& network_;
  const BackwardCall<S>& call_;
  Stream stream_;
  Tape<S> tape_;
  char* blas_workspace_;
  LevelScratch<S> dsums_, dinput_sums_, dprojected_;
  LevelScratch<double> bias_sums_;
  S* between_levels_;  // A level's recurrences have read it before its products overwrite it.
  RowSums<S> row_sums_;
  RecurrenceLauncher<S, BackwardLane> launcher_;
};

}  // namespace fastrnn::cuda
