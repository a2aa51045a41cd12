// One layer's weights as the forward products use them: packed, or read where the caller has them.
#pragma once

#include "call.h"
#include "cpu/dots.h"
#include "cpu/pack.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class ForwardWeights {
 public:
  ForwardWeights(Arena& arena, const Layer& layer, const Weights<const T>& given, Packing packing)
      : layer_(layer),
        given_(given),
        w_ih_(packing.w_ih ? take_panels<T>(arena, layer.inputs, layer.units) : Panels<T>{}),
        w_hh_(packing.w_hh ? take_panels<T>(arena, layer.units, layer.units) : Panels<T>{}),
        bias_(arena.take<T>(layer.units)) {}

  void prepare(Range units) const {
    if (w_ih_) pack_transposed(w_ih_, given_.w_ih, layer_.inputs, units);
    if (w_hh_) pack_transposed(w_hh_, given_.w_hh, layer_.units, units);
    for (Index i = units.begin; i < units.end; ++i) {
      bias_[i] = (given_.b_ih ? given_.b_ih[i] : 0) + (given_.b_hh ? given_.b_hh[i] : 0);
    }
  }

  // sums = b_ih + b_hh + x * w_ih'
  void start_sums(Matrix<T> sums, Matrix<const T> x, Index rows, Range units, Prefetcher& prefetcher) const {
    apply({x, {bias_, 0}, sums, rows, layer_.inputs, units, prefetcher}, w_ih_, given_.w_ih);
  }

  // sums += h * w_hh'
  void add_recurrence(Matrix<T> sums, Matrix<const T> h, Index rows, Range units, bool right_to_left, Prefetcher& prefetcher) const {
    apply({h, sums, sums, rows, layer_.units, units, prefetcher, right_to_left}, w_hh_, given_.w_hh);
  }

 private:
  static void apply(const Product<T>& product, Panels<T> packed, Matrix<const T> given) {
    packed ? multiply(product, packed) : multiply_by_dots(product, given);
  }

  const Layer& layer_;
  const Weights<const T>& given_;
  Panels<T> w_ih_, w_hh_;
  T* bias_;
};

}  // namespace fastrnn::FASTRNN_ISA
