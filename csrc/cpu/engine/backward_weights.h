// A layer's weights as the backward products use them.
#pragma once

#include "cpu/engine/rows.h"
#include "cpu/products/pack.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct BackwardWeights {
  // Without `passes_down`, nobody wants the gradient of the layer's input.
  BackwardWeights(Arena& arena, const Layer& layer, bool passes_down)
      : w_ih(take_panels<T>(arena, layer.sums(), passes_down * layer.inputs)),
        w_hh(take_panels<T>(arena, layer.sums(), layer.outputs)),
        w_hr(take_panels<T>(arena, layer.outputs, layer.projects * layer.units)),
        passes_down(passes_down) {}

  void prepare(const Layer& layer, const Weights<const T>& given, const Team& packers) const {
    pack(w_ih, given.w_ih, layer.sums(), share_of<T>(packers, passes_down * layer.inputs));
    pack(w_hh, given.w_hh, layer.sums(), share_of<T>(packers, layer.outputs));
    pack(w_hr, given.w_hr, layer.outputs, share_of<T>(packers, layer.projects * layer.units));
  }

  Panels<T> w_ih, w_hh, w_hr;
  bool passes_down;
};

}  // namespace fastrnn::FASTRNN_ISA
