// tanh and sigmoid on vectors. Both keep their relative accuracy for tiny results, saturate
// exactly, and pass NaN on.
#pragma once

#include <limits>

#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

template <class T>
class VectorMath {
 public:
  using Value = Vec<T>;

  // Within 3 units in the last place.
  static FASTRNN_INLINE Value tanh(Value x) {
    const Bits<T> sign = bits(x) & bits(broadcast<T>(-0.0));
    const Value magnitude = at_most(value(bits(x) ^ sign), kSingle ? 10 : 20);
    const auto [scale, rest] = exp_parts</*kExactReduction=*/false>(magnitude + magnitude);
    const Value expm1 = scale * rest + (scale - 1);
    return value(bits(expm1 / (expm1 + 2)) | sign);
  }

  // Within 3 units in the last place, wherever the result is a normal number.
  static FASTRNN_INLINE Value sigmoid(Value x) {
    // At the upper bound the scale is the largest power of two, and its reciprocal underflows.
    constexpr T kUpper = (Limits::max_exponent - T(0.75)) * kLn2;
    const Value exponent = at_most(-at_most(x, kSingle ? 20 : 40), kUpper);
    const auto [scale, rest] = exp_parts</*kExactReduction=*/true>(exponent);
    return 1 / (scale * rest + (scale + 1));
  }

 private:
  using Limits = std::numeric_limits<T>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = Limits::digits - 1;
  static constexpr long double kExactLn2 = 0.693147180559945309417232121458L;
  static constexpr T kLn2 = kExactLn2;

  static FASTRNN_INLINE Bits<T> bits(Value x) { return reinterpret_cast<Bits<T>>(x); }
  static FASTRNN_INLINE Value value(Bits<T> x) { return reinterpret_cast<Value>(x); }

  static FASTRNN_INLINE Value at_most(Value x, T bound) {
    return bound < x ? broadcast(bound) : x;  // In this order NaN survives.
  }

  // exp(x) = scale * (1 + rest), where scale is a power of two.
  struct ExpParts {
    Value scale, rest;
  };

  // The exact reduction costs one more multiply-add. It matters only where x is large, and there
  // tanh is flat.
  template <bool kExactReduction>
  static FASTRNN_INLINE ExpParts exp_parts(Value x) {
    // Adding this rounds to a whole number and leaves it, biased as an exponent, in the low bits.
    constexpr T kShifter = T(3ull << (kFractionBits - 1)) + (Limits::max_exponent - 1);
    const Value shifted = x * T(1 / kExactLn2) + kShifter;
    const Value n = shifted - kShifter;
    // The high part of ln 2 is short, so that its product with n is exact without an FMA too.
    constexpr T kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;
    const Value r = kExactReduction ? (x - n * kLn2High) - n * kLn2Low : x - n * kLn2;
    return {value(bits(shifted) << kFractionBits), r + (r * r) * expm1_tail(r)};
  }

  // (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2: minimax fits to the relative error of expm1.
  static FASTRNN_INLINE Value expm1_tail(Value r) {
    if constexpr (kSingle) {
      return polynomial(r, 0.49999997f, 0.16666542f, 0.041667204f, 0.008366647f, 0.0013882483f);
    } else {
      return polynomial(r, 0.5000000000000006, 0.16666666666666588, 0.041666666666575335,
                        0.008333333333390196, 0.0013888888932065092, 0.00019841269718098823,
                        2.480150463728003e-05, 2.755740776225719e-06, 2.7626303224914606e-07,
                        2.505392798777049e-08);
    }
  }

  template <class... Higher>
  static FASTRNN_INLINE Value polynomial(Value r, T constant, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
      return broadcast(constant);
    } else {
      return polynomial(r, higher...) * r + constant;
    }
  }
};

}  // namespace fastrnn::FASTRNN_ISA
