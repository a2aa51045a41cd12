// A layer's weights as the backward products use them: packed, or read where they are.
#pragma once

#include "cpu/parallel/exchange.h"
#include "cpu/products/pack.h"

namespace fastrnn::FASTRNN_ISA {

// A last part-vector is always packed, since a whole vector could reach past the caller's memory.
template <class T>
class BackwardMatrix {
 public:
  BackwardMatrix() = default;
  BackwardMatrix(Arena& arena, Matrix<const T> given, Index depth, Index width, bool packed)
      : given_(given),
        depth_(depth),
        first_packed_(packed ? 0 : width / kLanes<T> * kLanes<T>),
        packed_width_(width - first_packed_),
        packed_(take_panels<T>(arena, depth, packed_width_)) {}

  explicit operator bool() const { return depth_ > 0; }

  void prepare(const Team& packers) const {
    pack(packed_, given_.from(0, first_packed_), depth_, share_of<T>(packers, packed_width_));
  }

  FASTRNN_INLINE void apply(const Product<T>& p) const {
    first_packed_ == 0 ? multiply(p, packed_) : apply_in_place(p);
  }

  FASTRNN_INLINE void apply(const Product<T>& p, Exchange<T> operand) const {
    if (first_packed_ == 0 && operand.is_shared())
      return operand.multiply_in_parts(p, p.columns, packed_);
    operand.complete();
    apply(p);
  }

 private:
  void apply_in_place(Product<T> p) const {
    const Range columns = p.columns;
    p.columns.end = std::min(columns.end, first_packed_);
    if (p.columns.size() > 0) multiply(p, RowMajor<T>{given_.data, given_.stride});
    if (columns.end <= first_packed_ || columns.size() == 0) return;
    p.start = p.start.from(0, first_packed_), p.c = p.c.from(0, first_packed_);
    p.columns = {0, packed_width_};
    multiply(p, packed_);
  }

  Matrix<const T> given_;
  Index depth_ = 0, first_packed_ = 0, packed_width_ = 0;
  Panels<T> packed_;
};

template <class T>
struct BackwardWeights {
  // Without `passes_down`, nobody wants the gradient of the layer's input.
  BackwardWeights(Arena& arena, const Layer& layer, const Weights<const T>& given, Packing packing,
                  bool passes_down)
      : w_hh(arena, given.w_hh, layer.sums_from_h(), layer.outputs, packing.w_hh) {
    if (passes_down) w_ih = {arena, given.w_ih, layer.sums(), layer.inputs, packing.w_ih};
    if (layer.has_inner_product())
      inner = {arena, given.inner(layer), layer.outputs, layer.units, packing.inner};
  }

  void prepare(const Team& packers) const {
    for (const BackwardMatrix<T>* matrix : {&w_ih, &w_hh, &inner}) matrix->prepare(packers);
  }

  BackwardMatrix<T> w_ih, w_hh, inner;
};

}  // namespace fastrnn::FASTRNN_ISA
