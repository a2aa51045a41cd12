// A layer's weights as the backward products use them: packed, or read where they are.
#pragma once

#include "cpu/engine/weight_matrix.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct BackwardWeights {
  // Without `passes_down`, nobody wants the gradient of the layer's input.
  BackwardWeights(Arena& arena, const Layer& layer, const Weights<const Stored<T>>& given,
                  Packing packing, Format format, bool passes_down)
      : w_hh(arena, given.w_hh, given.column_major.w_hh, layer.sums_from_h(), 1, layer.outputs,
             packing.w_hh, format) {
    if (passes_down) {
      w_ih = WeightMatrix<T>(arena, given.w_ih, given.column_major.w_ih, layer.sums(), 1,
                             layer.inputs, packing.w_ih, format);
    }
    if (layer.has_inner_product()) {
      inner = WeightMatrix<T>(arena, given.inner(layer), given.column_major.inner, layer.outputs, 1,
                              layer.units, packing.inner, format);
    }
  }

  void prepare(const Team& packers) const {
    for (const WeightMatrix<T>* matrix : {&w_ih, &w_hh, &inner}) matrix->prepare(packers);
  }

  WeightMatrix<T> w_ih, w_hh, inner;
};

}  // namespace fastrnn::FASTRNN_ISA
