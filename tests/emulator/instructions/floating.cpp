// Floating-point arithmetic.
#include "instructions/arithmetic.h"
#include "instructions/lanes.h"

namespace emulator {
namespace {

constexpr TypeList<float, double> kReals;

template <class T>
T multiply(T a, T b) {
  return a * b;
}
template <class T>
T multiply_add(T a, T b, T c) {
  return std::fma(a, b, c);
}
template <class T>
T divide(T a, T b) {
  return a / b;
}
template <class T>
T reciprocal(T a) {
  return 1 / a;
}
template <class T>
T square_root(T a) {
  return std::sqrt(a);
}
template <class T>
T absolute(T a) {
  return std::fabs(a);
}
template <class T>
T copy_sign(T sign, T size) {
  return std::copysign(size, sign);
}

// These pass over a NaN, and count -0 as less than 0.
template <class T>
T least(T a, T b) {
  return b != b || a < b || (a == b && std::signbit(a)) ? a : b;
}
template <class T>
T most(T a, T b) {
  return -least(-a, -b);
}

template <class T>
T least_or_nan(T a, T b) {
  return std::isunordered(a, b) ? NAN : least(a, b);
}
template <class T>
T most_or_nan(T a, T b) {
  return std::isunordered(a, b) ? NAN : most(a, b);
}

// Gives a result an error of up to `ulps` units in the last place, its rounding included. The error
// is a function of the result, so runs repeat. One that is exact stays so.
float approximate(double exact, double ulps) {
  const float nearest = exact;
  if (nearest == exact || !std::isfinite(nearest)) return nearest;
  const double ulp = 0x1p-23 * bit_cast<float>(bit_cast<u32>(nearest) & 0x7f800000);
  const double noise = 0x1p-63 * static_cast<s64>(bit_cast<u64>(exact) * 0x9e3779b97f4a7c15);
  return exact + noise * (ulps - 0.5) * ulp;
}

// The bounds are those of the PTX manual.
float fast_reciprocal(float a) { return approximate(1.0 / a, 1); }
float fast_divide(float a, float b) { return approximate(double{a} / b, 2); }
float fast_exp2(float a) { return approximate(std::exp2(double{a}), 2); }
float fast_log2(float a) { return approximate(std::log2(double{a}), 2); }
float fast_root(float a) { return approximate(std::sqrt(double{a}), 1); }
float fast_reciprocal_root(float a) { return approximate(1 / std::sqrt(double{a}), 1); }
float fast_tanh(float a) { return approximate(std::tanh(double{a}), 1 << 12); }

// Reads and writes only the upper words.
double fast_wide_reciprocal(u64 a) {
  constexpr u64 kUpper = ~u64{0} << 32;
  return bit_cast<double>(bit_cast<u64>(1 / bit_cast<double>(a & kUpper)) & kUpper);
}

Execute decode_approximation(Opcode& opcode, Type type) {
  if (type == Type::f64) return opcode.is("rcp") ? lanewise<fast_wide_reciprocal> : nullptr;
  if (opcode.is("rcp")) return lanewise<fast_reciprocal>;
  if (opcode.is("div")) return lanewise<fast_divide>;
  if (opcode.is("ex2")) return lanewise<fast_exp2>;
  if (opcode.is("lg2")) return lanewise<fast_log2>;
  if (opcode.is("sqrt")) return lanewise<fast_root>;
  if (opcode.is("rsqrt")) return lanewise<fast_reciprocal_root>;
  return opcode.is("tanh") ? lanewise<fast_tanh> : nullptr;
}

template <class T>
Flag is_finite(T a) {
  return Flag(std::isfinite(a));
}
template <class T>
Flag is_infinite(T a) {
  return Flag(std::isinf(a));
}
template <class T>
Flag is_number(T a) {
  return Flag(!std::isnan(a));
}
template <class T>
Flag is_not_a_number(T a) {
  return Flag(std::isnan(a));
}
template <class T>
Flag is_normal(T a) {
  return Flag(std::isnormal(a) || a == 0);
}
template <class T>
Flag is_subnormal(T a) {
  return Flag(std::fpclassify(a) == FP_SUBNORMAL);
}

Execute decode_test(Opcode& opcode, Type type) {
  if (opcode.take("finite")) return by_type(kReals, type, LANEWISE(is_finite));
  if (opcode.take("infinite")) return by_type(kReals, type, LANEWISE(is_infinite));
  if (opcode.take("number")) return by_type(kReals, type, LANEWISE(is_number));
  if (opcode.take("notanumber")) return by_type(kReals, type, LANEWISE(is_not_a_number));
  if (opcode.take("normal")) return by_type(kReals, type, LANEWISE(is_normal));
  return opcode.take("subnormal") ? by_type(kReals, type, LANEWISE(is_subnormal)) : nullptr;
}

Execute decode_exact(Opcode& opcode, Type type) {
  const auto typed = [&](auto choose) { return by_type(kReals, type, choose); };
  if (opcode.is("add")) return typed(LANEWISE(add));
  if (opcode.is("sub")) return typed(LANEWISE(subtract));
  if (opcode.is("mul")) return typed(LANEWISE(multiply));
  if (opcode.is("fma") || opcode.is("mad")) return typed(LANEWISE(multiply_add));
  if (opcode.is("div")) return typed(LANEWISE(divide));
  if (opcode.is("rcp")) return typed(LANEWISE(reciprocal));
  if (opcode.is("sqrt")) return typed(LANEWISE(square_root));
  if (opcode.is("neg")) return typed(LANEWISE(negate));
  if (opcode.is("abs")) return typed(LANEWISE(absolute));
  if (opcode.is("copysign")) return typed(LANEWISE(copy_sign));
  const bool keeps_nan = opcode.take("NaN");
  if (opcode.is("min")) return keeps_nan ? typed(LANEWISE(least_or_nan)) : typed(LANEWISE(least));
  if (opcode.is("max")) return keeps_nan ? typed(LANEWISE(most_or_nan)) : typed(LANEWISE(most));
  throw Fault("unknown instruction");
}

}  // namespace

Execute decode_floating(Opcode& opcode, Instruction& instruction) {
  const int named = opcode.take_one_of({"f32", "f64"});
  if (named < 0) return nullptr;
  const Type type = named == 0 ? Type::f32 : Type::f64;
  instruction.flushes = opcode.take("ftz");
  instruction.saturates = opcode.take("sat");
  if (opcode.is("testp")) return decode_test(opcode, type);
  if (opcode.take("approx") || opcode.take("full")) return decode_approximation(opcode, type);
  return with_rounding(opcode, instruction, decode_exact(opcode, type));
}

}  // namespace emulator
