// The register tile, where nearly all the time goes. Every product but the dots runs through it.
#pragma once

#include "cpu/products/formats.h"
#include "cpu/products/prefetch.h"
#include "cpu/products/tiling.h"
#include "simd/vec.h"

namespace fastrnn::FASTRNN_ISA {

// How the left operand is stored: a[row][k], or a[k][row].
enum class Left { plain, transposed };

// A right operand cut into panels one vector wide, each [depth][lanes]. A tile reads as many panels
// as it is wide, so tiles of every shape share one layout.
template <class T>
struct Panels {
  T* data = nullptr;
  Index stride = 0;

  explicit operator bool() const { return data != nullptr; }

  // Row k of the panel that starts at `column`.
  T* at(Index k, Index column) const { return data + column / kLanes<T> * stride + k * kLanes<T>; }
  Panels from(Index k, Index column = 0) const { return {at(k, column), stride}; }
  Index to_next_vector() const { return stride; }
  static Index to_next_k() { return kLanes<T>; }
};

// A right operand that is read where it lies, as b[k][column]. Only whole vectors of it may be.
template <class T>
struct RowMajor {
  const T* data;
  Index stride;

  RowMajor from(Index k, Index column = 0) const { return {data + k * stride + column, stride}; }
  static Index to_next_vector() { return kLanes<T>; }
  Index to_next_k() const { return stride; }
};

// c = start + a * b, for a column of tiles that share their panels.
template <class T, class Policy, class Right>
struct Strip {
  Matrix<const typename Policy::Word> a;
  Right b;
  Matrix<const T> start;  // May be c, one row repeated by a stride of 0, or nothing.
  Matrix<T> c;
  Index depth, tiles;
  Prefetcher* prefetcher;   // Optional.
  Index depth_per_request;  // A multiple of four.
  [[no_unique_address]] Policy policy;
};

// The widest tile of a given height whose sums, panel rows and one broadcast fit in the registers.
constexpr Index widest_tile(Index rows) {
  const Index fitting = (kRegisters - 1) / (rows + 1);
  return rows == 1 ? 8 : fitting < 4 ? fitting : 4;
}

template <class Policy, Left kLeft, Index kRows, Index kVectors, class Word, class Right>
FASTRNN_INLINE void add_outer_product(typename Policy::Sums (&sums)[kRows][kVectors],
                                      const Word*& a, Index a_stride, const Word*& b,
                                      const Right& right) {
  // Here each k is another cache line, at a stride that the hardware does not follow well.
  if constexpr (kLeft == Left::transposed) __builtin_prefetch(a + 8 * a_stride + kRows - 1);
  FASTRNN_UNROLL
  for (Index part = 0; part < Policy::kParts; ++part) {
    FASTRNN_UNROLL
    for (Index m = 0; m < kRows; ++m) {
      const Vec<Word> factor = broadcast(a[kLeft == Left::plain ? m * a_stride + part : m]);
      FASTRNN_UNROLL
      for (Index n = 0; n < kVectors; ++n)
        Policy::add(sums[m][n], factor,
                    Policy::part_of(load(b + n * right.to_next_vector()), part));
    }
  }
  a += kLeft == Left::plain ? Policy::kParts : a_stride;
  b += right.to_next_k();
}

template <class T, class Policy, Left kLeft, class Right, Index kRows, Index kVectors>
void multiply_strip(const Strip<T, Policy, Right>& given) {
  // Eight independent sums keep the multiply-add units busy, so small tiles also split the depth.
  constexpr Index kSums = kRows * kVectors, kWays = kSums <= 2 ? 4 : kSums <= 6 ? 2 : 1;
  const auto strip = given;
  for (Index row = 0; row < strip.tiles * kRows; row += kRows) {
    const auto* a = kLeft == Left::plain ? strip.a[row] : strip.a.data + row;
    const auto* b = strip.b.data;
    typename Policy::Sums sums[kWays][kRows][kVectors] = {};
    Index left = strip.depth;
    const auto advance = [&]() FASTRNN_INLINE_LAMBDA {
      FASTRNN_UNROLL
      for (Index way = 0; way < kWays; ++way) {
        add_outer_product<Policy, kLeft>(sums[way], a, strip.a.stride, b, strip.b);
      }
    };
    while (strip.prefetcher) {
      strip.prefetcher->request_some();
      if (kLeft == Left::transposed || left <= strip.depth_per_request) break;
      for (const Index next = left - strip.depth_per_request; left > next; left -= kWays) advance();
    }
#pragma GCC unroll 4
    for (; left >= kWays; left -= kWays) advance();
    for (; kWays > 1 && left > 0; --left) {
      add_outer_product<Policy, kLeft>(sums[0], a, strip.a.stride, b, strip.b);
    }
    // `start` comes last: its load has had time to arrive, and small terms are not lost against it.
    FASTRNN_UNROLL
    for (Index m = 0; m < kRows; ++m) {
      FASTRNN_UNROLL
      for (Index n = 0; n < kVectors; ++n) {
        FASTRNN_UNROLL
        for (Index way = 1; way < kWays; ++way) sums[0][m][n] += sums[way][m][n];
        Vec<T> sum = strip.policy.value_of(sums[0][m][n], row + m, n * kLanes<T>);
        if (strip.start) sum += load(strip.start[row + m] + n * kLanes<T>);
        store(strip.c[row + m] + n * kLanes<T>, sum);
      }
    }
  }
}

}  // namespace fastrnn::FASTRNN_ISA
