// Arithmetic and logic on integers.
#include <algorithm>

#include "instructions/arithmetic.h"
#include "instructions/lanes.h"

namespace emulator {
namespace {

constexpr TypeList<u16, s16, u32, s32, u64, s64> kIntegers;
constexpr TypeList<u16, s16, u32, s32> kNarrow;
constexpr TypeList<u32, s32, u64, s64> kWords;
constexpr TypeList<u32, s32> kWord;
constexpr TypeList<s16, s32, s64> kSigned;
constexpr TypeList<u16, u32, u64, Flag> kBits;
constexpr TypeList<u32, u64> kWordBits;

template <class T>
constexpr u32 kWidth = 8 * sizeof(T);

// Holds any product of two.
template <class T, class Signed = std::conditional_t<sizeof(T) == 2, s32, s64>>
using Wide = std::conditional_t<std::is_signed_v<T>, Signed, std::make_unsigned_t<Signed>>;

template <class T>
T absolute(T a) {
  return a < 0 ? -a : a;
}
template <class T>
T least(T a, T b) {
  return std::min(a, b);
}
template <class T>
T most(T a, T b) {
  return std::max(a, b);
}

template <class T>
T multiply_low(T a, T b) {
  return a * b;
}
template <class T>
Wide<T> multiply_wide(T a, T b) {
  return Wide<T>{a} * b;
}
template <class T>
T multiply_high(T a, T b) {
  if constexpr (sizeof(T) == 8) {
    return __int128{a} * b >> 64;
  } else {
    return multiply_wide(a, b) >> kWidth<T>;
  }
}
template <class T>
T multiply_24(T a, T b) {
  return (a << 8 >> 8) * (b << 8 >> 8);
}

template <class T>
T multiply_add_low(T a, T b, T c) {
  return a * b + c;
}
template <class T>
Wide<T> multiply_add_wide(T a, T b, Wide<T> c) {
  return multiply_wide(a, b) + c;
}
template <class T>
T multiply_add_high(T a, T b, T c) {
  return multiply_high(a, b) + c;
}
template <class T>
T multiply_add_24(T a, T b, T c) {
  return multiply_24(a, b) + c;
}

// The host would trap on the divisors 0 and -1.
template <class T>
T divide(T a, T b) {
  return b == 0 ? -1 : std::is_signed_v<T> && b == T(-1) ? -a : a / b;
}
template <class T>
T remainder(T a, T b) {
  return a - divide(a, b) * b;
}

template <class T>
T bit_and(T a, T b) {
  return T(a & b);
}
template <class T>
T bit_or(T a, T b) {
  return T(a | b);
}
template <class T>
T bit_xor(T a, T b) {
  return T(a ^ b);
}
template <class T>
T bit_not(T a) {
  return T(std::is_same_v<T, Flag> ? a ^ 1 : ~a);
}

template <class T>
T shift_left(T a, u32 count) {
  return count < kWidth<T> ? a << count : 0;
}
template <class T>
T shift_right(T a, u32 count) {
  return count < kWidth<T> || std::is_signed_v<T> ? a >> std::min(count, kWidth<T> - 1) : 0;
}

template <bool kLeft, bool kClamps>
u32 funnel_shift(u32 low, u32 high, u32 count) {
  const u64 both = u64{high} << 32 | low;
  count = kClamps ? std::min(count, 32u) : count % 32;
  return kLeft ? both << count >> 32 : both >> count;
}

template <class T>
u32 count_ones(T a) {
  return __builtin_popcountll(a);
}
template <class T>
u32 highest_bit(T a) {
  const u64 bits = std::is_signed_v<T> && s64(a) < 0 ? ~a : a;
  return bits ? 63 - __builtin_clzll(bits) : ~0u;
}
template <class T>
u32 leading_zeros(T a) {
  return kWidth<T> - 1 - highest_bit(a);
}
template <class T>
u32 shift_to_top(T a) {
  return highest_bit(a) == ~0u ? ~0u : leading_zeros(a);
}

template <class T>
T reverse_bits(T a) {
  T reversed = 0;
  for (u32 bit = 0; bit < kWidth<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
  return reversed;
}

template <class T>
T extract_field(T a, u8 start, u8 length) {
  const u32 spare = kWidth<T> - std::min<u32>(length, kWidth<T>);
  return shift_right(shift_left(shift_right(a, start), spare), spare);
}

template <class T>
T insert_field(T field, T base, u8 start, u8 length) {
  const T place = shift_left<T>(shift_left<T>(1, length) - 1, start);
  return (base & ~place) | (shift_left(field, start) & place);
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i;
    const u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

// dp2a and dp4a: the parts of `a` times as many bytes of `b`.
template <class Part, class Byte, int kFirstByte>
u32 dot_product(u32 a, u32 b, u32 sum) {
  for (u32 i = 0; i < 4 / sizeof(Part); ++i)
    sum += Part(a >> kWidth<Part> * i) * Byte(b >> 8 * (kFirstByte + i));
  return sum;
}

template <class Part, int kFirstByte>
Execute choose_dot_product(Type a, Type b) {
  using Signed = std::make_signed_t<Part>;
  constexpr Execute kChoices[2][2] = {
      {lanewise<dot_product<Part, u8, kFirstByte>>, lanewise<dot_product<Part, s8, kFirstByte>>},
      {lanewise<dot_product<Signed, u8, kFirstByte>>,
       lanewise<dot_product<Signed, s8, kFirstByte>>}};
  return kChoices[is_signed(a)][is_signed(b)];
}

Execute decode_dot_product(Opcode& opcode) {
  const Type a = opcode.take_type(), b = opcode.take_type();
  if (opcode.is("dp4a")) return choose_dot_product<u8, 0>(a, b);
  return opcode.take_one_of({"lo", "hi"}) == 0 ? choose_dot_product<u16, 0>(a, b)
                                               : choose_dot_product<u16, 2>(a, b);
}

Execute decode_funnel_shift(Opcode& opcode) {
  constexpr Execute kChoices[2][2] = {
      {lanewise<funnel_shift<false, false>>, lanewise<funnel_shift<false, true>>},
      {lanewise<funnel_shift<true, false>>, lanewise<funnel_shift<true, true>>}};
  opcode.take("b32");
  return kChoices[opcode.take_one_of({"l", "r"}) == 0][opcode.take_one_of({"clamp", "wrap"}) == 0];
}

}  // namespace

Execute decode_integer(Opcode& opcode, Instruction&) {
  const auto typed = [&](auto types, auto choose) {
    return by_type(types, opcode.take_type(), choose);
  };
  const auto is = [&](const char* name, const char* modifier = nullptr) {
    return opcode.is(name) && (!modifier || opcode.take(modifier));
  };
  if (is("add")) return typed(kIntegers, LANEWISE(add));
  if (is("sub")) return typed(kIntegers, LANEWISE(subtract));
  if (is("neg")) return typed(kSigned, LANEWISE(negate));
  if (is("abs")) return typed(kSigned, LANEWISE(absolute));
  if (is("min")) return typed(kIntegers, LANEWISE(least));
  if (is("max")) return typed(kIntegers, LANEWISE(most));
  if (is("mul", "lo")) return typed(kIntegers, LANEWISE(multiply_low));
  if (is("mul", "hi")) return typed(kIntegers, LANEWISE(multiply_high));
  if (is("mul", "wide")) return typed(kNarrow, LANEWISE(multiply_wide));
  if (is("mul24", "lo")) return typed(kWord, LANEWISE(multiply_24));
  if (is("mad", "lo")) return typed(kIntegers, LANEWISE(multiply_add_low));
  if (is("mad", "hi")) return typed(kIntegers, LANEWISE(multiply_add_high));
  if (is("mad", "wide")) return typed(kNarrow, LANEWISE(multiply_add_wide));
  if (is("mad24", "lo")) return typed(kWord, LANEWISE(multiply_add_24));
  if (is("div")) return typed(kIntegers, LANEWISE(divide));
  if (is("rem")) return typed(kIntegers, LANEWISE(remainder));
  if (is("dp2a") || is("dp4a")) return decode_dot_product(opcode);

  if (is("and")) return typed(kBits, LANEWISE(bit_and));
  if (is("or")) return typed(kBits, LANEWISE(bit_or));
  if (is("xor")) return typed(kBits, LANEWISE(bit_xor));
  if (is("not")) return typed(kBits, LANEWISE(bit_not));
  if (is("lop3", "b32")) return lanewise<truth_table>;
  if (is("shl")) return typed(kIntegers, LANEWISE(shift_left));
  if (is("shr")) return typed(kIntegers, LANEWISE(shift_right));
  if (is("shf")) return decode_funnel_shift(opcode);
  if (is("popc")) return typed(kWordBits, LANEWISE(count_ones));
  if (is("clz")) return typed(kWordBits, LANEWISE(leading_zeros));
  if (is("bfind", "shiftamt")) return typed(kWords, LANEWISE(shift_to_top));
  if (is("bfind")) return typed(kWords, LANEWISE(highest_bit));
  if (is("brev")) return typed(kWordBits, LANEWISE(reverse_bits));
  if (is("bfe")) return typed(kWords, LANEWISE(extract_field));
  if (is("bfi")) return typed(kWordBits, LANEWISE(insert_field));
  if (is("prmt", "b32")) return lanewise<permute_bytes>;
  return nullptr;
}

}  // namespace emulator
