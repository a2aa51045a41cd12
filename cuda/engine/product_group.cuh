// The bulk products of a level. In float32 on fast tensor cores they are one launch of our own
// kernel, and otherwise they go to cuBLAS.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "blas.h"
#include "bulk/kernel.cuh"
#include "engine.h"
#include "engine/adder.cuh"
#include "runtime/memory.h"

namespace fastrnn::cuda {

template <class S>
class ProductGroup {
  using Product = bulk::Product<S>;
  static constexpr bool kIsFloat = std::is_same_v<S, float>;

 public:
  // The sums over rows must come first.
  ProductGroup(const Job& job, std::vector<Product> products)
      : products_(std::move(products)), pieces_(products_.size()) {
    if constexpr (kIsFloat) plan(job);
  }

  bool uses_blas() const { return !tile_shape_ && !products_.empty(); }

  Index piece_elements() const { return first_piece_of(products_.size()); }

  // `pieces` holds `piece_elements()`, and is in use until `add_pieces` has had its effect.
  void run(const Blas& blas, Stream stream, float* pieces = nullptr) const {
    if constexpr (kIsFloat) {
      static_assert(std::size(bulk::kTileShapes) == 2);
      if (tile_shape_ == 0) return launch_tiles<0>(pieces, stream);
      if (tile_shape_ == 1) return launch_tiles<1>(pieces, stream);
    }
    for (std::size_t i = 0; i < products_.size(); ++i) {
      if (is_cut(i)) {
        multiply_in_pieces(products_[i], pieces_[i], pieces + first_piece_of(i), blas);
      } else {
        multiply_whole(products_[i], blas);
      }
    }
  }

  void add_pieces(float* pieces, Adder<S>& adder) const {
    for (std::size_t i = 0; i < products_.size(); ++i) {
      const Index size = products_[i].size();
      if (!is_cut(i)) continue;
      adder.add(products_[i].result, Matrix<float>{pieces + first_piece_of(i), size},
                pieces_[i].count, size);
    }
  }

 private:
  void plan(const Job& job) {
    const int multiprocessors = job.hardware.multiprocessors;
    std::optional<bulk::Plan> tiled;
    if (job.hardware.fast_tensor_cores && !is_matrix_times_vectors(job)) {
      tiled = bulk::plan_tiles(products_, job.rows, multiprocessors);
      tile_shape_ = tiled->tile_shape;
    }
    for (std::size_t i = 0; i < products_.size(); ++i) {
      if (!products_[i].sums_over_rows()) continue;
      pieces_[i] = tiled ? tiled->pieces : bulk::plan_blas_pieces(products_[i], multiprocessors);
    }
  }

  // A block would go through the whole depth alone, for the few rows of its tile.
  bool is_matrix_times_vectors(const Job& job) const {
    constexpr int kFewRows = 16, kDeep = 512;
    const auto is_deep = [](const Product& product) { return product.terms[0].depth >= kDeep; };
    return job.rows <= kFewRows && std::any_of(products_.begin(), products_.end(), is_deep);
  }

  bool is_cut(std::size_t index) const { return pieces_[index].count > 1; }

  Index first_piece_of(std::size_t index) const {
    constexpr Index kAlignment = 256 / sizeof(float);  // For cuBLAS's fastest kernels.
    Index first = 0;
    for (std::size_t i = 0; i < index; ++i) {
      if (is_cut(i))
        first += round_up(checked_size(pieces_[i].count, products_[i].size()), kAlignment);
    }
    return first;
  }

  template <int kShape>
  void launch_tiles(float* pieces, Stream stream) const {
    using Block = bulk::Block<kShape>;
    bulk::CutProducts all;
    for (std::size_t i = 0; i < products_.size(); ++i) {
      bulk::CutProduct product{products_[i], pieces_[i].depth};
      if (is_cut(i)) product.result = pieces + first_piece_of(i);
      all.add(product, bulk::tiles_of(product, Block::kSize) * pieces_[i].count);
    }
    launch(bulk::multiply_tiles<kShape>,
           {all.blocks(), 1, Block::kThreads, sizeof(typename Block::Shared)}, all, stream);
  }

  static void multiply_whole(const Product& product, const Blas& blas) {
    const auto factor = [&](Matrix<const S> matrix, Index height, Index width, bool transposed) {
      return transposed ? operand(matrix, width, height).transpose()
                        : operand(matrix, height, width);
    };
    for (int i = 0; i < bulk::kTerms; ++i) {
      const auto& [a, b, depth] = product.terms[i];
      blas.multiply(product.result,
                    factor(a, product.height, depth, product.transposed == bulk::Transposed::a),
                    factor(b, depth, product.width, product.transposed == bulk::Transposed::b),
                    /*accumulate=*/i > 0);
    }
  }

  static void multiply_in_pieces(const Product& product, bulk::Pieces pieces, float* results,
                                 const Blas& blas) {
    const bulk::Term<S>& term = product.terms[0];
    const auto multiply = [&](int first, int count, int rows) {
      const Index row = Index{first} * pieces.depth;
      blas.multiply_pieces(results + first * product.size(),
                           operand(term.a.from(row), rows, product.height),
                           operand(term.b.from(row), rows, product.width), count);
    };
    const int full = term.depth / pieces.depth;
    multiply(0, full, pieces.depth);
    if (full < pieces.count) multiply(full, 1, term.depth % pieces.depth);
  }

  std::vector<Product> products_;
  std::vector<bulk::Pieces> pieces_;  // For each product.
  std::optional<int> tile_shape_;     // None for cuBLAS.
};

}  // namespace fastrnn::cuda
