// A stack's weights as the forward products use them: packed, or read where the caller has them.
#pragma once

#include <vector>

#include "cpu/job.h"
#include "cpu/parallel/exchange.h"
#include "cpu/products/dots.h"
#include "cpu/products/pack.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class ForwardMatrix {
 public:
  ForwardMatrix() = default;
  ForwardMatrix(Arena& arena, Matrix<const T> given, int gates, Index width, Index depth,
                bool packed)
      : given_(given),
        gates_(gates),
        width_(width),
        depth_(depth),
        is_packed_(packed),
        packed_(packed ? take_panels<T>(arena, depth, gates * width) : Panels<T>{}) {}

  // For a matrix that outlives the caller's: one that is not packed gets a plain copy.
  void detach(Arena& arena) {
    if (!is_packed_) copy_ = arena.take_matrix<T>(gates_ * width_, spread_stride<T>(depth_));
  }

  // Each member packs the columns that it will use, so that they are in its own cache.
  void prepare(const Team& packers) const {
    if (copy_) copy_rows(copy_, given_, packers.share(gates_ * width_), {0, depth_});
    const Range share = share_of<T>(packers, width_);
    const auto cut = [&](Index column) {
      return column == gates_ * width_ ? column : column / kLanes<T> * kLanes<T>;
    };
    for (Index gate = 0; packed_ && gate < gates_ * width_; gate += width_)
      pack_transposed(packed_, given_, depth_, {cut(gate + share.begin), cut(gate + share.end)});
  }

  // The inverse of `prepare`.
  void unpack(Matrix<T> to) const {
    if (copy_) return copy_rows(to, copy_, {0, gates_ * width_}, {0, depth_});
    for (Index column = 0; column < gates_ * width_; ++column) {
      const T* const from = packed_.at(0, column) + column % kLanes<T>;
      for (Index k = 0; k < depth_; ++k) to[column][k] = from[k * kLanes<T>];
    }
  }

  // The product's own columns are overwritten.
  FASTRNN_INLINE void apply(Product<T>& product, const Spans& columns) const {
    columns.for_each(product.right_to_left, [&](Range span) FASTRNN_INLINE_LAMBDA {
      product.columns = span;
      packed_ ? multiply(product, packed_) : multiply_by_dots<T>(product, copy_ ? copy_ : given_);
    });
  }

  FASTRNN_INLINE void apply(Product<T>& product, const Spans& columns, Exchange<T> operand) const {
    if (packed_ && operand.is_shared()) return operand.multiply_in_parts(product, columns, packed_);
    operand.complete();
    apply(product, columns);
  }

 private:
  Matrix<const T> given_;
  int gates_ = 0;
  Index width_ = 0, depth_ = 0;
  bool is_packed_ = false;
  Panels<T> packed_;
  Matrix<T> copy_;
};

template <class T>
struct ForwardWeights {
  ForwardWeights(Arena& arena, const Layer& layer, const Weights<const T>& given, Packing packing)
      : w_ih(arena, given.w_ih, layer.cell.gates, layer.units, layer.inputs, packing.w_ih),
        w_hh(arena, given.w_hh, layer.gates_from_h(), layer.units, layer.outputs, packing.w_hh),
        input_bias{arena.take<T>(layer.sums()), 0},
        recurrent_bias{layer.cell.scales_last_sum ? arena.take<T>(layer.sums()) : nullptr, 0} {
    if (layer.has_inner_product())
      inner = {arena, given.inner(layer), 1, layer.outputs, layer.units, packing.inner};
  }

  void prepare(const Layer& layer, const Weights<const T>& given, const Team& packers) const {
    for (const ForwardMatrix<T>* matrix : {&w_ih, &w_hh, &inner}) matrix->prepare(packers);
    const Range share = share_of<T>(packers, layer.sums());
    copy_row(input_bias.data, given.b_ih, share);
    if (recurrent_bias) return copy_row(recurrent_bias.data, given.b_hh, share);
    for (Index i = share.begin; given.b_hh && i < share.end; ++i) input_bias[0][i] += given.b_hh[i];
  }

  void unpack(const Layer& layer, const Weights<T>& to) const {
    w_ih.unpack(to.w_ih), w_hh.unpack(to.w_hh);
    inner.unpack(to.inner(layer));
  }

  ForwardMatrix<T> w_ih, w_hh, inner;
  // One row, repeated. Where the cell allows, the first is the sum of both and the second is empty.
  Matrix<T> input_bias, recurrent_bias;
};

// Packed once, for many calls.
template <class T>
struct PackedStack : PackedModel {
  PackedStack(Isa isa, const Model& model) : PackedModel{isa} {
    const std::vector<Layer>& shapes = model.network.layers();
    const auto given = [&](Index i) { return Weights<const T>(model.layers[i].weights); };
    memory = Arena::allocate([&](Arena& arena) {
      layers.clear();
      for (std::size_t i = 0; i < shapes.size(); ++i) {
        const Packing packing = lasting_packing(shapes[i], isa, sizeof(T));
        ForwardWeights<T>& layer = layers.emplace_back(arena, shapes[i], given(i), packing);
        for (ForwardMatrix<T>* matrix : {&layer.w_ih, &layer.w_hh, &layer.inner})
          matrix->detach(arena);
      }
    });
    run_in_teams(1, 1, [&](Worker& worker) {
      for (std::size_t i = 0; i < shapes.size(); ++i)
        layers[i].prepare(shapes[i], given(i), worker.everyone);
    });
  }

  static const PackedStack& of(const void* packed) {
    return static_cast<const PackedStack&>(*static_cast<const PackedModel*>(packed));
  }

  static void unpack(const Model& model, const std::vector<WeightArrays>& into) {
    for (std::size_t i = 0; i < into.size(); ++i)
      of(model.packed.get()).layers[i].unpack(model.network.layers()[i], Weights<T>(into[i]));
  }

  std::vector<ForwardWeights<T>> layers;
  Buffer memory;
};

}  // namespace fastrnn::FASTRNN_ISA
