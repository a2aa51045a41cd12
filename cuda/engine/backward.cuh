// The backward pass. For each level, from the top: its recurrences, then a product over all steps
// for each gradient.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "engine/blas_access.cuh"
#include "engine/copier.cuh"
#include "engine/product_group.cuh"
#include "engine/recurrence.cuh"
#include "engine/recurrent_weights.cuh"
#include "kernels/backward_lane.cuh"

namespace fastrnn::cuda {

template <class S>
class Backward {
  using Packed = typename RowCopy<S>::Packed;

 public:
  Backward(const Job& job, const BackwardCall<S>& call, Host& host)
      : job_(job), network_(job.network), call_(call), stream_(host.stream()) {
    Arena saved(job.tape.get());
    tape_.lay_out(saved, job);
    Arena::place([&](Index bytes) { return host.allocate_scratch(bytes); },
                 [&](Arena& arena) { lay_out(arena); });
    blas_.prepare(
        job, host, /*backward=*/true,
        std::any_of(products_.begin(), products_.end(), std::mem_fn(&ProductGroup<S>::uses_blas)));
  }

  void run() const {
    const Blas blas = blas_.open(job_, stream_);
    const S* dy = call_.dy.data;
    Copier<S> copies = copier();
    w_hh_.add_copies(copies);
    if (copies_dy()) {
      copies.add_rows({between_levels_, dy, network_.outputs(),
                       job_.packed ? Packed::source : Packed::neither});
      dy = between_levels_;
    }
    copies.run();
    Adder<S> adder(stream_);
    float* pieces = pieces_;
    for (Index level = network_.levels() - 1; level >= 0; --level) {
      launcher_.run(job_, level, [&](Index index) { return arrays_of(index, dy); }, blas, stream_);
      products_[level].run(blas, stream_, pieces);
      products_[level].add_pieces(pieces, adder);
      add_bias_sums(level, adder);
      if (levels_share_pieces_) {
        adder.run();
      } else {
        pieces += products_[level].piece_elements();
      }
      if (wants_input_gradient(level)) finish_input_gradient(level);
      dy = between_levels_;
    }
    adder.run();
  }

 private:
  // Up to so many elements, all levels' pieces wait to be added in one launch.
  static constexpr Index kMostWaitingPieces = 16 << 20;

  static Index bias_columns(const Layer& layer) { return layer.sum_gradients() * layer.units; }

  // A thread reads as many adjacent elements as divide a row, so they must be aligned.
  bool copies_dy() const {
    const Index row_bytes = network_.outputs() * sizeof(S);
    const auto address = reinterpret_cast<std::uintptr_t>(call_.dy.data);
    return call_.dy.data && (job_.packed || address % std::gcd(row_bytes, kQuadBytes) != 0);
  }

  void lay_out(Arena& arena) {
    const Index rows = job_.rows;
    dsums_.lay_out(arena, network_,
                   [&](const Layer& layer) { return checked_size(rows, layer.sums()); });
    dinput_sums_.lay_out(arena, network_, [&](const Layer& layer) {
      return checked_size(rows, layer.cell.scales_last_sum * layer.sums());
    });
    dprojected_.lay_out(arena, network_, [&](const Layer& layer) {
      return checked_size(rows, layer.projects * layer.outputs);
    });
    bias_sums_.clear();
    for (const Layer& layer : network_.layers())
      bias_sums_.push_back(arena.take_matrix<double>(job_.sequences, bias_columns(layer)));
    const Index width = job_.packed                            ? network_.widest()
                        : network_.levels() > 1 || copies_dy() ? network_.widest_output()
                                                               : 0;
    between_levels_ = arena.take_matrix<S>(rows, width).data;
    // The kernels always write the gradient of the initial state.
    initial_gradients_.clear();
    for (const Layer& layer : network_.layers()) {
      const State<Sum<S>>& wanted = call_.layers[initial_gradients_.size()].initial_gradient;
      const auto spare = [&](Index width) {
        return arena.take_matrix<Sum<S>>(job_.sequences, width);
      };
      initial_gradients_.push_back(
          wanted.h ? wanted
                   : State<Sum<S>>{spare(layer.outputs), spare(layer.has_c() * layer.units)});
    }
    w_hh_.lay_out(arena, job_, call_, /*backward=*/true);
    launcher_.lay_out(arena, job_);
    lay_out_products(arena);
  }

  void lay_out_products(Arena& arena) {
    Index all = 0, largest = 0;
    products_.clear();
    for (Index level = 0; level < network_.levels(); ++level) {
      const Index elements = products_.emplace_back(job_, products_of(level)).piece_elements();
      all += elements, largest = std::max(largest, elements);
    }
    levels_share_pieces_ = all > kMostWaitingPieces;
    pieces_ = arena.take<float>(levels_share_pieces_ ? largest : all);
  }

  BackwardArrays<S> arrays_of(Index index, const S* dy) const {
    const Layer& layer = network_.layers()[index];
    const auto& saved = tape_.layers[index];
    const auto& given = call_.layers[index];
    return {tape_.recurrence(job_, layer, w_hh_[index], given.weights.w_hr.data, tape_.seed),
            columns_of(layer, tape_.outputs[layer.level]),
            saved.kept,
            columns_of(layer, dy),
            given.final_gradient.h.data,
            given.final_gradient.c.data,
            initial_gradients_[index].h.data,
            initial_gradients_[index].c.data,
            dsums_[layer],
            dinput_sums_of(layer),
            dprojected_[layer],
            bias_sums_[index].data};
  }

  std::vector<bulk::Product<S>> products_of(Index level) const {
    std::vector<bulk::Product<S>> products;
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) append_weight_gradients(i, products);
    if (wants_input_gradient(level)) products.push_back(input_gradient(level));
    return products;
  }

  void append_weight_gradients(Index index, std::vector<bulk::Product<S>>& products) const {
    const Layer& layer = network_.layers()[index];
    const auto& saved = tape_.layers[index];
    const Weights<S>& results = call_.layers[index].gradients;
    const auto sum = [&](Matrix<S> result, Matrix<const S> left, int height, const S* right,
                         int width) {
      if (!result) return;
      products.push_back({result.data,
                          height,
                          width,
                          bulk::Transposed::a,
                          {{left, {right, width}, static_cast<int>(job_.rows)}}});
    };
    const Matrix<const S> dsums{dsums_[layer], layer.sums()};
    const Index from_h = layer.sums_from_h();
    sum(results.w_ih, {dinput_sums_of(layer), layer.sums()}, layer.sums(),
        tape_.inputs[layer.level], layer.inputs);
    sum(results.w_hh, dsums, from_h, saved.previous_h, layer.outputs);
    if (layer.cell.gates_last_operand) {
      sum(results.w_hh.from(from_h), dsums.from(0, from_h), layer.units, saved.inner_operands,
          layer.units);
    }
    if (layer.projects) {
      sum(results.w_hr, {dprojected_[layer], layer.outputs}, layer.outputs, saved.inner_operands,
          layer.units);
    }
  }

  // If b_ih has sums of its own for the last gate, they come after b_hh's.
  void add_bias_sums(Index level, Adder<S>& adder) const {
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Weights<S>& results = call_.layers[i].gradients;
      const Matrix<double> sums = bias_sums_[i];
      const Index size = network_.layers()[i].sums(), own = sums.stride - size;
      if (results.b_hh) adder.add(results.b_hh, sums, job_.sequences, size);
      if (!results.b_ih) continue;
      adder.add(results.b_ih, sums, job_.sequences, size - own);
      if (own > 0) adder.add(results.b_ih + size - own, sums.from(0, size), job_.sequences, own);
    }
  }

  bool wants_input_gradient(Index level) const { return level > 0 || call_.dx.values.data; }
  bool repacks(Index level) const { return level == 0 && job_.packed; }
  S* dx_of(Index level) const {
    return level == 0 && !repacks(level) ? call_.dx.values.data : between_levels_;
  }

  bulk::Product<S> input_gradient(Index level) const {
    const int width = network_.width(level);
    bulk::Product<S> product{
        dx_of(level), static_cast<int>(job_.rows), width, bulk::Transposed::neither, {}};
    const Range layers = layers_of(network_, level);
    for (Index i = layers.begin; i < layers.end; ++i) {
      const Layer& layer = network_.layers()[i];
      const int sums = layer.sums();
      product.terms[i - layers.begin] = {
          {dinput_sums_of(layer), sums}, {call_.layers[i].weights.w_ih.data, width}, sums};
    }
    return product;
  }

  void finish_input_gradient(Index level) const {
    const bool drops = job_.dropout.drops_input(level);
    if (!repacks(level) && !drops) return;
    copier()
        .add_rows({repacks(level) ? call_.dx.values.data : dx_of(level), dx_of(level),
                   network_.width(level), repacks(level) ? Packed::target : Packed::neither, drops,
                   level})
        .run();
  }

  Copier<S> copier() const { return {job_, tape_.schedule, tape_.seed, stream_}; }

  S* dinput_sums_of(const Layer& layer) const {
    return layer.cell.scales_last_sum ? dinput_sums_[layer] : dsums_[layer];
  }

  const Job& job_;
  const Network& network_;
  const BackwardCall<S>& call_;
  Stream stream_;
  Tape<S> tape_;
  BlasAccess<S> blas_;
  LevelScratch<S> dsums_, dinput_sums_, dprojected_;
  std::vector<Matrix<double>> bias_sums_;  // For each layer, with a row for each sequence.
  std::vector<State<Sum<S>>> initial_gradients_;
  RecurrentWeights<S> w_hh_;
  S* between_levels_;  // A level's recurrences have read it before its products overwrite it.
  std::vector<ProductGroup<S>> products_;  // For each level.
  float* pieces_;
  bool levels_share_pieces_;
  RecurrenceLauncher<S, Pass::backward> launcher_;
};

}  // namespace fastrnn::cuda
