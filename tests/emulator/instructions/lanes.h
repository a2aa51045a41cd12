// Reads and writes an operand for a whole warp, in loops that the compiler vectorises.
#pragma once

#include <limits>
#include <type_traits>
#include <utility>

#include "instructions/opcode.h"
#include "machine/state.h"

namespace emulator {

// A predicate: 0 or 1. It is as wide as the other lanes, which vectorises better than bool.
enum Flag : u32 {};

template <class T>
Lanes<T> read(const Warp& warp, Operand operand) {
  const Row* const rows = warp.rows(operand);
  Lanes<T> values;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const u32 low = rows[0][lane];
    if constexpr (std::is_same_v<T, Flag>) {
      values[lane] = Flag((low ^ operand.is_negated) & 1);
    } else if constexpr (sizeof(T) == 8) {
      values[lane] = bit_cast<T>(low | u64{rows[1][lane]} << 32);
    } else if constexpr (sizeof(T) == 4) {
      values[lane] = bit_cast<T>(low);
    } else {
      values[lane] = static_cast<T>(low);
    }
  }
  return values;
}

template <class WordOf>
void write_row(Row& row, Mask lanes, WordOf word_of) {
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kWarpSize; ++lane) row[lane] = word_of(lane);
  } else {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const u32 chosen = -(lanes >> lane & 1);
      row[lane] = (word_of(lane) & chosen) | (row[lane] & ~chosen);
    }
  }
}

// A value is extended or cut to the size of its register.
template <class T>
void write(Warp& warp, Operand operand, const Lanes<T>& values, Mask lanes) {
  const auto bits = [&](int lane) -> u64 {
    if constexpr (std::is_floating_point_v<T>) {
      return bit_cast<std::conditional_t<sizeof(T) == 8, u64, u32>>(values[lane]);
    } else {
      return values[lane];
    }
  };
  Row* const rows = warp.registers + operand.row;
  write_row(rows[0], lanes, [&](int lane) -> u32 { return bits(lane); });
  if (operand.is_wide) write_row(rows[1], lanes, [&](int lane) -> u32 { return bits(lane) >> 32; });
}

template <class ValueOf>
auto for_all_lanes(ValueOf value_of) {
  Lanes<decltype(value_of(0))> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = value_of(lane);
  return values;
}

template <class Body>
void for_each_lane(Mask lanes, Body body) {
  for (; lanes; lanes &= lanes - 1) body(__builtin_ctz(lanes));
}

inline Mask true_lanes(const Warp& warp, Operand predicate) {
  const Row& row = *warp.rows(predicate);
  Mask lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= (row[lane] & 1) << lane;
  return predicate.is_negated ? ~lanes : lanes;
}

// The value of an operand that is the same in all these lanes.
inline u32 read_uniform(const Warp& warp, Operand operand, Mask lanes) {
  return (*warp.rows(operand))[__builtin_ctz(lanes)];
}

// `which` is 1 for an instruction's second address.
inline Lanes<u64> read_addresses(const Warp& warp, const Instruction& instruction, int operand,
                                 int which = 0) {
  const Operand base = instruction.operands[operand];
  const Row* const rows = warp.rows(base);
  const s64 offset = instruction.offsets[which];
  if (!base.is_wide)
    return for_all_lanes([&](int lane) -> u64 { return u32(rows[0][lane] + offset); });
  return for_all_lanes(
      [&](int lane) { return (rows[0][lane] | u64{rows[1][lane]} << 32) + offset; });
}

// Applies .ftz.
template <class T>
Lanes<T> flushed(const Instruction& instruction, Lanes<T> values) {
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.flushes) {
      for (T& value : values)
        value =
            std::fabs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
    }
  }
  return values;
}

// Applies .ftz and .sat.
template <class T>
Lanes<T> finished(const Instruction& instruction, Lanes<T> values) {
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.saturates) {
      for (T& value : values) value = value > 1 ? 1 : value > 0 ? value : 0;
    }
  }
  return flushed(instruction, values);
}

template <auto kFunction, class Result, class... Sources, std::size_t... kIndices>
void apply_to_lanes(Result (*)(Sources...), std::index_sequence<kIndices...>, Warp& warp,
                    const Instruction& instruction, Mask lanes) {
  const auto compute = [](const Lanes<Sources>&... sources) {
    return for_all_lanes([&](int lane) { return kFunction(sources[lane]...); });
  };
  const Lanes<Result> results =
      compute(flushed(instruction, read<Sources>(warp, instruction.operands[1 + kIndices]))...);
  write(warp, instruction.operands[0], finished(instruction, results), lanes);
}

template <class Result, class... Sources>
std::index_sequence_for<Sources...> indices_of(Result (*)(Sources...));

// The instruction that applies a scalar function in each lane. Its parameters give the operands'
// types. It is called for idle lanes too, so it must accept any values.
template <auto kFunction>
[[gnu::flatten]] Flow lanewise(Warp& warp, const Instruction& instruction, Mask lanes) {
  apply_to_lanes<kFunction>(kFunction, decltype(indices_of(kFunction)){}, warp, instruction, lanes);
  return Flow::next;
}

template <class T>
constexpr Type type_of() {
  if (std::is_same_v<T, Flag>) return Type::pred;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::f32 : Type::f64;
  return static_cast<Type>(2 * __builtin_ctz(sizeof(T)) + std::is_signed_v<T>);
}

template <class... Types>
struct TypeList {};

// Calls `choose` with a value of whichever of the listed types `type` stands for.
template <class... Types, class Choose>
Execute by_type(TypeList<Types...>, Type type, Choose choose) {
  Execute chosen = nullptr;
  ((chosen = type == type_of<Types>() ? choose(Types{}) : chosen), ...);
  require(chosen, "unknown type for this instruction");
  return chosen;
}

// For `by_type`: the instruction that applies a function template in each lane.
#define LANEWISE(function) [](auto value) -> Execute { return lanewise<function<decltype(value)>>; }

}  // namespace emulator
