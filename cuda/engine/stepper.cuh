// Takes a layer through time with one or two library products and launches for each step.
#pragma once

#include <algorithm>

#include "blas.h"
#include "engine.h"
#include "kernels/stepwise.cuh"
#include "platform/launch.cuh"
#include "runtime/memory.h"

namespace fastrnn::cuda {

template <class S, Pass kPass>
class Stepper {
  using Arrays = ArraysOf<S, kPass>;

 public:
  void lay_out(Arena& arena, const Job& job) {
    Index values = 0, inner_values = 0, carried_bytes = 0;
    for (const Launch& launch : job.launches) {
      for (Index i = launch.layers.begin;
           !launch.plan_of(kPass == Pass::backward).kernel && i < launch.layers.end; ++i) {
        const Layer& layer = job.network.layers()[i];
        const Index lanes = job.sequences * std::max(layer.units, layer.outputs);
        values = std::max(values, lanes * layer.cell.gates);
        inner_values = std::max(inner_values, lanes * layer.has_inner_product());
        with_form(launch.form, [&](auto form) {
          using Carried = typename LaneOf<S, decltype(form)::value, kPass>::Carried;
          carried_bytes = std::max<Index>(carried_bytes, lanes * sizeof(Carried));
        });
      }
    }
    operands_ = arena.take<S>(values), inner_operands_ = arena.take<S>(inner_values);
    sums_ = arena.take<Sum<S>>(values), inner_sums_ = arena.take<Sum<S>>(inner_values);
    carried_ = arena.take<char>(carried_bytes);
  }

  template <Form kForm>
  void run(const Arrays& layer, const Blas& blas, Stream stream) const {
    using Lane = LaneOf<S, kForm, kPass>;
    using Cell = typename Lane::Cell;
    const Index sequences = layer.schedule.sequences, rows = Cell::kGatesFromH * layer.units;
    // Forward, the outer product leads from outputs to units and the inner one back again.
    const int from = Lane::kBackward ? layer.units : layer.outputs;
    const int to = Lane::kBackward ? layer.outputs : layer.units;
    const Matrix<const S> w_hh{layer.w_hh, layer.w_hh_stride}, w_hr{layer.w_hr, layer.units};
    const Operand outer = operand(w_hh, rows, layer.outputs);
    const Operand inner =
        operand(Cell::kProjects ? w_hr : w_hh.from(rows), layer.outputs, layer.units);
    OneStep<Lane> one{layer,
                      std::max(from, to),
                      reinterpret_cast<typename Lane::Carried*>(carried_),
                      {operands_, from},
                      {inner_operands_, to},
                      {sums_, to},
                      {inner_sums_, from},
                      -1,
                      Phase::start};
    const auto run_phase = [&](Phase phase) {
      one.phase = phase;
      launch(run_one_step<Lane>, plain_grid(sequences * one.width), one, stream);
    };
    const auto multiply = [&](Sum<S>* results, const S* operands, Index terms, Operand weights) {
      blas.multiply(results, operand(operands, sequences, terms),
                    Lane::kBackward ? weights : weights.transpose());
    };
    run_phase(Phase::start);
    while (++one.step < layer.schedule.steps + Lane::kExtraSteps) {
      multiply(sums_, operands_, Lane::kOperands * from, outer);
      if (Cell::kHasInnerProduct) {
        run_phase(Phase::inner);
        multiply(inner_sums_, inner_operands_, to, inner);
      }
      run_phase(Phase::advance);
    }
  }

 private:
  S *operands_, *inner_operands_;
  Sum<S>*sums_, *inner_sums_;
  char* carried_;
};

}  // namespace fastrnn::cuda
