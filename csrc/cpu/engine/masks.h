// Applies dropout's masks to rows, drawing them as it goes.
#pragma once

#include "core/dropout.h"
#include "cpu/engine/blocks.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// Writes `value(column)` times the row's mask.
template <class T, class Value>
FASTRNN_INLINE void write_masked(T* row, const Masks& masks, std::uint64_t key, Range columns,
                                 Value value) {
  auto features = lane_numbers<std::uint32_t, kLanes<T>>();
  features += static_cast<std::uint32_t>(columns.begin);
  const auto scale = reinterpret_cast<Bits<T>>(broadcast<T>(masks.scale()));
  for (Index column = columns.begin; column < columns.end; column += kLanes<T>) {
    const Bits<T> kept = __builtin_convertvector(masks.keeps(key, features), Bits<T>);
    store(row + column, value(column) * reinterpret_cast<Vec<T>>(kept & scale));
    features += static_cast<std::uint32_t>(kLanes<T>);
  }
}

// Drops from a block of a level's input, or of its gradient.
template <class T>
void drop_input(const Masks masks, Matrix<T> to, Matrix<const T> from, const Block& block,
                Range columns) {
  const Position* const positions = block.positions();
  for (Index row = 0; row < block.rows; ++row) {
    write_masked(to[row], masks, masks.key(positions[row].sequence, positions[row].time), columns,
                 [values = from[row]](Index column) { return load(values + column); });
  }
}

// What each run's h is multiplied by as it enters w_hh.
template <class T>
void draw_state_factors(const Masks masks, Matrix<T> factors, const Group& group, Index width) {
  for (Index i = 0; i < group.size; ++i) {
    write_masked(factors[i], masks, masks.key(group.run(i).sequence), {0, width},
                 [](Index) { return T(1); });
  }
}

}  // namespace fastrnn::FASTRNN_ISA
