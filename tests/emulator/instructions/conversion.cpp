// cvt.
#include <algorithm>

#include "instructions/lanes.h"

namespace emulator {
namespace {

// Cuts each value to the size of `type`, and extends it again by that type's sign.
Lanes<s64> extended(const Lanes<s64>& values, Type type) {
  const int spare = 64 - 8 * bytes_of(type);
  if (is_signed(type))
    return for_all_lanes([&](int lane) { return values[lane] << spare >> spare; });
  return for_all_lanes([&](int lane) -> s64 { return u64(values[lane]) << spare >> spare; });
}

Lanes<s64> read_integers(const Warp& warp, const Instruction& instruction) {
  const Operand source = instruction.operands[1];
  if (bytes_of(instruction.source_type) == 8) return read<s64>(warp, source);
  const Row& words = *warp.rows(source);
  return extended(for_all_lanes([&](int lane) -> s64 { return words[lane]; }),
                  instruction.source_type);
}

template <class Real>
Lanes<Real> read_reals(const Warp& warp, const Instruction& instruction) {
  const Operand source = instruction.operands[1];
  const auto map = [](const auto& values, auto convert) {
    return for_all_lanes([&](int lane) { return static_cast<Real>(convert(values[lane])); });
  };
  const auto same = [](auto value) { return value; };
  switch (instruction.source_type) {
    case Type::f16:
      return map(*warp.rows(source), [](u32 bits) { return Float16::widen(bits); });
    case Type::bf16:
      return map(*warp.rows(source), [](u32 bits) { return BFloat16::widen(bits); });
    case Type::f32:
      return map(flushed(instruction, read<float>(warp, source)), same);
    case Type::f64:
      return map(read<double>(warp, source), same);
    case Type::u64:
      return map(read<u64>(warp, source), same);
    default:
      return map(read_integers(warp, instruction), same);
  }
}

// The `variant` of a conversion that rounds to a whole number.
enum Whole { kNotWhole = -1, kNearest, kTowardsZero, kDown, kUp };

double round_to_whole(double value, int way) {
  if (way == kNearest) return std::nearbyint(value);
  return way == kTowardsZero ? std::trunc(value)
         : way == kDown      ? std::floor(value)
                             : std::ceil(value);
}

[[gnu::flatten]] Flow between_integers(Warp& warp, const Instruction& instruction, Mask lanes) {
  write(warp, instruction.operands[0], extended(read_integers(warp, instruction), instruction.type),
        lanes);
  return Flow::next;
}

template <class Real>
Flow to_real(Warp& warp, const Instruction& instruction, Mask lanes) {
  Lanes<Real> values = read_reals<Real>(warp, instruction);
  if (instruction.variant != kNotWhole) {
    for (Real& value : values) value = round_to_whole(value, instruction.variant);
  }
  write(warp, instruction.operands[0], finished(instruction, values), lanes);
  return Flow::next;
}

template <class T>
Flow to_integer(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr T kLeast = std::numeric_limits<T>::min(), kMost = std::numeric_limits<T>::max();
  const Lanes<double> values = read_reals<double>(warp, instruction);
  const Lanes<T> clamped = for_all_lanes([&](int lane) -> T {
    const double whole = round_to_whole(values[lane], instruction.variant);
    return whole != whole           ? 0
           : whole <= kLeast        ? kLeast
           : whole >= double(kMost) ? kMost
                                    : T(whole);
  });
  write(warp, instruction.operands[0], clamped, lanes);
  return Flow::next;
}

// Rounds to an odd last bit, so that rounding again to fewer bits is as good as rounding once.
float round_to_odd(double value) {
  const float nearest = value;
  if (nearest == value || value != value) return nearest;
  return bit_cast<float>((bit_cast<u32>(nearest) - (std::fabs(nearest) > std::fabs(value))) | 1);
}

template <class Format>
Flow other_to_half(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes<double> values = read_reals<double>(warp, instruction);
  const Row halves =
      for_all_lanes([&](int lane) { return Format::narrow(round_to_odd(values[lane])); });
  write(warp, instruction.operands[0], halves, lanes);
  return Flow::next;
}

template <u32 (*kNarrow)(float)>
u32 to_pair(float high, float low) {
  return kNarrow(high) << 16 | kNarrow(low);
}

u32 truncate_to_bfloat(float value) { return value != value ? 0x7fff : bit_cast<u32>(value) >> 16; }

template <u32 (*kNarrow)(float)>
Execute float_to_half(Type to) {
  return bytes_of(to) == 4 ? lanewise<to_pair<kNarrow>> : lanewise<kNarrow>;
}

template <bool kTiesAway>
u32 to_tensor_float(float value) {
  const u32 bits = bit_cast<u32>(value), half = kTiesAway ? 0x1000 : 0xfff + (bits >> 13 & 1);
  return (value != value ? 0x7fffffff : bits + half) & kTensorFloatBits;
}

u32 truncate_to_tensor_float(u32 bits) { return bits & kTensorFloatBits; }

Execute decode_to_tensor_float(Opcode& opcode) {
  if (opcode.take("rna")) return lanewise<to_tensor_float<true>>;
  if (opcode.take("rn")) return lanewise<to_tensor_float<false>>;
  require(opcode.take("rz"), "unknown rounding");
  return lanewise<truncate_to_tensor_float>;
}

Execute decode_to_half(Opcode& opcode, Type to, Type from) {
  const bool is_bfloat = to == Type::bf16 || to == Type::bf16x2;
  opcode.take("rn");
  if (from != Type::f32) return is_bfloat ? other_to_half<BFloat16> : other_to_half<Float16>;
  if (!is_bfloat) return float_to_half<Float16::narrow>(to);
  return opcode.take("rz") ? float_to_half<truncate_to_bfloat>(to)
                           : float_to_half<BFloat16::narrow>(to);
}

}  // namespace

Execute decode_conversion(Opcode& opcode, Instruction& instruction) {
  if (!opcode.is("cvt")) return nullptr;
  const Type to = instruction.type = opcode.take_type();
  const Type from = instruction.source_type = opcode.take_type();
  if (is_integer(to) && is_integer(from)) return between_integers;
  instruction.flushes = opcode.take("ftz");
  if (to == Type::tf32) return decode_to_tensor_float(opcode);
  if (!is_integer(to) && to != Type::f32 && to != Type::f64)
    return decode_to_half(opcode, to, from);

  instruction.saturates = opcode.take("sat");
  instruction.variant = opcode.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (!is_integer(to))
    return with_rounding(opcode, instruction, to == Type::f32 ? to_real<float> : to_real<double>);
  return by_type(TypeList<u8, s8, u16, s16, u32, s32, u64, s64>{}, to,
                 [](auto value) -> Execute { return to_integer<decltype(value)>; });
}

}  // namespace emulator
