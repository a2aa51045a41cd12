// The gradients of one layer's weights, summed a block of rows at a time.
//
// Each replica has sums of its own and they are added in a fixed order, so results repeat exactly.
#pragma once

#include <algorithm>

#include "cpu/engine/rows.h"
#include "cpu/products/pack.h"
#include "cpu/products/rounded.h"
#include "runtime/threads.h"

namespace fastrnn::FASTRNN_ISA {

// A block's gradients of a product's sums, and the sums whose weights this thread is to update.
template <class T>
struct SumsBlock {
  Matrix<const T> dz;
  Index rows;
  Range sums;
  bool first;  // The first block starts the totals, so that they need no clearing.
  Prefetcher& prefetcher;
  Word* room;  // For rounding the operands to bfloat16, or null if they stay exact.
};

// A contiguous array that replicas add up in the end.
template <class T>
struct Total {
  T* data;
  Index size;  // 0 if the gradient is not wanted.

  explicit operator bool() const { return size > 0; }

  // Adds a share of another replica's total, or with none, clears that share.
  void merge(const Total* other, const Team& everyone) const {
    const auto [begin, end] = everyone.share(size, kLineElements<T>);
    if (!other) return std::fill(data + begin, data + end, T{});
    std::transform(data + begin, data + end, other->data + begin, data + begin, std::plus());
  }
};

template <class T>
class MatrixTotal : public Total<T> {
 public:
  // It sums into `result`, or into memory of its own if that has a half type or with `is_private`.
  // A column-major result is viewed as its transpose, and has no private copies.
  MatrixTotal(Arena& arena, Matrix<Stored<T>> result, bool column_major, bool is_private,
              Index rows, Index columns)
      : Total<T>{result.data.plain(), result ? checked_size(rows, columns) : 0},
        result_(result.data),
        columns_(columns),
        stride_(result.stride),
        column_major_(column_major),
        edge_(arena.take_matrix<T>(result && columns_ % kLanes<T> ? rows : 0, kLanes<T>)) {
    if (is_private || result_.is_half()) this->data = arena.take<T>(this->size);
  }

  // Completes a share of the result, once it has been merged.
  void finish(const Team& everyone) const {
    if (!result_.is_half()) return;
    const auto [begin, end] = everyone.share(this->size, kLineElements<T>);
    convert(result_ + begin, this->data + begin, end - begin);
  }

  // total[sum][column] += dz[row][sum] * operand[row][column], over the rows.
  void add(const SumsBlock<T>& block, Panels<T> operand) const {
    if (column_major_) return add_transposed(block, operand);
    const auto& [dz, rows, sums, first, prefetcher, room] = block;
    add_product({.a = dz.from(0, sums.begin),
                 .c = total().from(sums.begin),
                 .rows = sums.size(),
                 .depth = rows,
                 .columns = {0, columns_},
                 .prefetcher = prefetcher,
                 .room = room},
                operand, first, edge_.from(sums.begin));
  }

 private:
  Matrix<T> total() const { return {this->data, stride_}; }

  // The operands change sides. Each panel passes over a band of dz, which must stay in the cache.
  void add_transposed(const SumsBlock<T>& block, Panels<T> operand) const {
    const auto& [dz, rows, sums, first, prefetcher, room] = block;
    constexpr Index kBandBytes = 128 << 10, kWholeTiles = 12 * kLanes<T>;
    const Index band = round_up(ceil_div(kBandBytes, (rows + 1) * sizeof(T)), kWholeTiles);
    T edge[kLanes<T> * kLanes<T>];
    for (Index sum = sums.begin; sum < sums.end; sum += band) {
      for (Index column = 0; column < columns_; column += kLanes<T>) {
        add_product({.a = {operand.at(0, column), kLanes<T>},
                     .c = total().from(column, sum),
                     .rows = std::min(kLanes<T>, columns_ - column),
                     .depth = rows,
                     .columns = {0, std::min(band, sums.end - sum)},
                     .prefetcher = prefetcher},
                    RowMajor<T>{dz.data + sum, dz.stride}, first, {edge, kLanes<T>});
      }
    }
  }

  // The total has no padding, so its last part-vector takes a detour through `edge`.
  template <class Right>
  static void add_product(Product<T> p, Right b, bool first, Matrix<T> edge) {
    const Matrix<T> c = p.c;
    const Index columns = p.columns.end, whole = columns / kLanes<T> * kLanes<T>;
    if (p.depth == 0) {
      for (Index row = 0; first && row < p.rows; ++row) std::fill_n(c[row], columns, T{});
      return;
    }
    p.start = first ? Matrix<T>{} : c, p.columns.end = whole;
    if (!multiplies_in_bfloat16(p, b)) multiply<Left::transposed>(p, b);
    if (whole == columns) return;
    p.start = {}, p.c = edge, p.columns.end = kLanes<T>;
    multiply<Left::transposed>(p, b.from(0, whole));
    for (Index row = 0; row < p.rows; ++row) {
      for (Index column = whole; column < columns; ++column)
        c[row][column] = edge[row][column - whole] + (first ? 0 : c[row][column]);
    }
  }

  StoredPointer<T> result_;
  Index columns_, stride_;
  bool column_major_;
  Matrix<T> edge_;
};

// In float32, the error of a sum over thousands of blocks would show.
template <class T>
class BiasTotal : public Total<double> {
 public:
  BiasTotal(Arena& arena, Index sums) : Total{arena.take<double>(sums), sums} {}

  void add(const SumsBlock<T>& block) const {
    const auto& [dz, rows, sums, first, prefetcher, room] = block;
    if (first) std::fill(data + sums.begin, data + sums.end, 0.0);
    for (Index sum = sums.begin; sum < sums.end; sum += kLanes<T>) {
      const Vec<T> part = column_sums(dz.from(0, sum), rows);
      for (Index i = 0; i < std::min(kLanes<T>, sums.end - sum); ++i) data[sum + i] += part[i];
    }
  }

  void write(const Layer& layer, const Weights<Stored<T>>& gradients) const {
    if (gradients.b_hh) round(gradients.b_hh, data, layer.sums());
    if (!gradients.b_ih) return;
    const Index own = size - layer.sums(), shared = layer.sums() - own;
    round(gradients.b_ih, data, shared);
    round(gradients.b_ih + shared, data + layer.sums(), own);
  }

 private:
  static void round(StoredPointer<T> to, const double* from, Index count) {
    constexpr Index kPiece = 256;
    T piece[kPiece];
    for (Index first = 0; first < count; first += kPiece) {
      std::copy_n(from + first, std::min(kPiece, count - first), piece);
      convert(to + first, piece, std::min(kPiece, count - first));
    }
  }

  static Vec<T> column_sums(Matrix<const T> a, Index rows) {
    Vec<T> sums[4] = {};
    Index row = 0;
    for (; row + 4 <= rows; row += 4) {
      FASTRNN_UNROLL
      for (Index i = 0; i < 4; ++i) sums[i] += load(a[row + i]);
    }
    for (; row < rows; ++row) sums[0] += load(a[row]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
};

// The rows that each of a layer's matrices multiplied going forward.
enum Operand { kInputs, kPreviousStates, kInnerOperands, kOperands };

// Some of a block's rows of an operand. The others are zero.
template <class T>
struct OperandRows {
  Panels<T> panels;
  Range rows;
};

// A block's gradients of a layer's sums and, for a projection, of its outputs.
template <class T>
struct BlockGradients {
  Matrix<const T> dsums, dh;
  Index rows;
};

template <class T>
struct WeightSums {
  // The first replica sums straight into the results, and the others into private memory.
  WeightSums(Arena& arena, const Layer& layer, const Weights<Stored<T>>& results, bool is_private)
      : matrices{{arena, results.w_ih, results.column_major.w_ih, is_private, layer.sums(),
                  layer.inputs},
                 {arena, results.w_hh, results.column_major.w_hh, is_private, layer.sums_from_h(),
                  layer.outputs},
                 {arena, results.inner(layer), results.column_major.inner, is_private,
                  layer.outputs, layer.units}},
        bias(arena, results.b_ih || results.b_hh ? layer.sum_gradients() * layer.units : 0) {}

  // Adds a member's share of a block. `rows_of(operand)` is asked only for what is wanted.
  template <class RowsOf>
  void add(const Layer& layer, const BlockGradients<T>& block, const Team& team, bool first,
           Prefetcher& prefetcher, Word* room, RowsOf rows_of) const {
    const auto add_to = [&](Operand operand, const OperandRows<T>& right, Matrix<const T> left,
                            Range sums) {
      matrices[operand].add(
          {left.from(right.rows.begin), right.rows.size(), sums, first, prefetcher, room},
          right.panels.from(right.rows.begin));
    };
    const auto share = [&](Index sums) { return share_of<T>(team, sums); };
    if (bias) bias.add({block.dsums, block.rows, share(bias.size), first, prefetcher, room});
    if (matrices[kPreviousStates])
      add_to(kPreviousStates, rows_of(kPreviousStates), block.dsums, share(layer.sums_from_h()));
    if (matrices[kInnerOperands]) {
      add_to(kInnerOperands, rows_of(kInnerOperands),
             layer.projects ? block.dh : block.dsums.from(0, layer.sums_from_h()),
             share(layer.outputs));
    }
    if (!matrices[kInputs]) return;
    // Where the last gate's input sums have gradients of their own, those lie one gate further on.
    const OperandRows<T> inputs = rows_of(kInputs);
    const auto [begin, end] = share(layer.sums());
    const Index own =
        std::clamp(layer.sums() - layer.cell.scales_last_sum * layer.units, begin, end);
    add_to(kInputs, inputs, block.dsums, {begin, own});
    if (own < end) add_to(kInputs, inputs, block.dsums.from(0, layer.units), {own, end});
  }

  void merge(const WeightSums* other, const Team& everyone) const {
    for (int i = 0; i < kOperands; ++i)
      matrices[i].merge(other ? &other->matrices[i] : nullptr, everyone);
    bias.merge(other ? &other->bias : nullptr, everyone);
  }

  MatrixTotal<T> matrices[kOperands];
  BiasTotal<T> bias;
};

}  // namespace fastrnn::FASTRNN_ISA
