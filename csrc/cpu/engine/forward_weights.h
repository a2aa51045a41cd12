// A stack's weights as the forward products use them: packed, or read where the caller has them.
#pragma once

#include <vector>

#include "cpu/engine/weight_matrix.h"
#include "cpu/job.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
struct ForwardWeights {
  ForwardWeights(Arena& arena, const Layer& layer, const Weights<const Stored<T>>& given,
                 Packing packing, Format format)
      : w_ih(arena, given.w_ih, !given.column_major.w_ih, layer.inputs, layer.cell.gates,
             layer.units, packing.w_ih, format),
        w_hh(arena, given.w_hh, !given.column_major.w_hh, layer.outputs, layer.gates_from_h(),
             layer.units, packing.w_hh, format),
        input_bias{arena.take<T>(layer.sums()), 0},
        b_hh(arena.take<T>(layer.sums())),
        recurrent_bias{layer.cell.scales_last_sum ? b_hh : nullptr, 0} {
    if (layer.has_inner_product()) {
      inner = WeightMatrix<T>(arena, given.inner(layer), !given.column_major.inner, layer.units, 1,
                              layer.outputs, packing.inner, format);
    }
  }

  void prepare(const Layer& layer, const Weights<const Stored<T>>& given,
               const Team& packers) const {
    for (const WeightMatrix<T>* matrix : {&w_ih, &w_hh, &inner}) matrix->prepare(packers);
    const Range share = share_of<T>(packers, layer.sums());
    read_row(input_bias.data, given.b_ih, share), read_row(b_hh, given.b_hh, share);
    for (Index i = share.begin; !recurrent_bias && i < share.end; ++i) input_bias[0][i] += b_hh[i];
  }

  // `kept` has the biases as they were given.
  void unpack(const Layer& layer, const Weights<const Stored<T>>& kept,
              const Weights<Stored<T>>& to) const {
    w_ih.unpack(to.w_ih), w_hh.unpack(to.w_hh);
    inner.unpack(to.inner(layer));
    std::vector<T> values(layer.sums());
    for (const auto& [target, source] : {std::pair(to.b_ih, kept.b_ih), {to.b_hh, kept.b_hh}}) {
      if (!source) continue;
      convert(values.data(), source, layer.sums());
      convert(target, values.data(), layer.sums());
    }
  }

  WeightMatrix<T> w_ih, w_hh, inner;
  // One row, repeated. Where the cell allows, the first is the sum of both and the last is empty.
  Matrix<T> input_bias;
  T* b_hh;
  Matrix<T> recurrent_bias;
};

// Packed once, for many calls.
template <class T>
struct PackedStack : PackedModel {
  PackedStack(Isa isa, Format format, const Model& model) : PackedModel{isa, format} {
    const std::vector<Layer>& shapes = model.network.layers();
    const auto given = [&](Index i) { return Weights<const Stored<T>>(model.layers[i].weights); };
    memory = Arena::allocate([&](Arena& arena) {
      layers.clear();
      for (std::size_t i = 0; i < shapes.size(); ++i) {
        const Packing packing = lasting_packing(shapes[i], isa, format, sizeof(T));
        ForwardWeights<T>& layer = layers.emplace_back(arena, shapes[i], given(i), packing, format);
        for (WeightMatrix<T>* matrix : {&layer.w_ih, &layer.w_hh, &layer.inner})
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
      of(model.packed.get())
          .layers[i]
          .unpack(model.network.layers()[i], Weights<const Stored<T>>(model.layers[i].weights),
                  Weights<Stored<T>>(into[i]));
  }

  std::vector<ForwardWeights<T>> layers;
  Buffer memory;
};

}  // namespace fastrnn::FASTRNN_ISA
