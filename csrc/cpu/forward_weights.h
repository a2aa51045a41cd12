// One layer's weights as the forward products use them: packed, or read where the caller has them.
#pragma once

#include "call.h"
#include "cpu/dots.h"
#include "cpu/exchange.h"
#include "cpu/pack.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class ForwardMatrix {
 public:
  ForwardMatrix(Arena& arena, Matrix<const T> given, Index units, Index depth, bool packed)
      : given_(given),
        depth_(depth),
        packed_(packed ? take_panels<T>(arena, depth, units) : Panels<T>{}) {}

  void prepare(Range units) const {
    if (packed_) pack_transposed(packed_, given_, depth_, units);
  }

  void apply(const Product<T>& product) const {
    packed_ ? multiply(product, packed_) : multiply_by_dots(product, given_);
  }

  void apply(const Product<T>& product, const Exchange<T>& operand) const {
    if (packed_) return operand.complete_and_multiply(product, packed_);
    operand.complete();
    multiply_by_dots(product, given_);
  }

 private:
  Matrix<const T> given_;
  Index depth_;
  Panels<T> packed_;
};

template <class T>
struct ForwardWeights {
  ForwardWeights(Arena& arena, const Layer& layer, const Weights<const T>& given, Packing packing)
      : w_ih(arena, given.w_ih, layer.units, layer.inputs, packing.w_ih),
        w_hh(arena, given.w_hh, layer.units, layer.units, packing.w_hh),
        bias(arena.take<T>(layer.units)) {}

  void prepare(const Weights<const T>& given, Range units) const {
    w_ih.prepare(units);
    w_hh.prepare(units);
    for (Index i = units.begin; i < units.end; ++i) {
      bias[i] = (given.b_ih ? given.b_ih[i] : 0) + (given.b_hh ? given.b_hh[i] : 0);
    }
  }

  ForwardMatrix<T> w_ih, w_hh;
  T* bias;  // The sum of both.
};

}  // namespace fastrnn::FASTRNN_ISA
