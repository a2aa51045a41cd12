// A warp's share of a tile of results, summed on the tensor cores as accurately as in float32.
//
// Of the nine products of the factors' parts, the three smallest are below float32's rounding and
// are left out. The tensor cores truncate, so they only sum 16 terms, smallest parts first, and
// ordinary additions gather those sums.
#pragma once

#include "bulk/slab.cuh"
#include "bulk/window.cuh"
#include "kernels/alignment.cuh"
#include "kernels/numbers.cuh"

namespace fastrnn::cuda::bulk {

constexpr int kSquare = 16;  // The side of what one `load_matrices` reads.

template <int kSize, int kWarpsDown, int kWarpsAcross>
class WarpTile {
  static constexpr int kDown = kSize / kWarpsDown / kSquare;
  static constexpr int kAcross = kSize / kWarpsAcross / kSquare;

 public:
  // For a depth of one square.
  struct Fragments {
    std::uint32_t a[kDown][kParts][4], b[kAcross][kParts][4];
  };

  template <class SlabA, class SlabB>
  static FASTRNN_DEVICE Fragments load(const SlabA& a, const SlabB& b, unsigned first_depth) {
    // The four matrices of a square, in the order in which `multiply_tile` takes their words.
    const unsigned minor = lane() / 8 % 2 * 8, major = lane() / 16 * 8;
    Fragments fragments;
    FASTRNN_UNROLL
    for (int part = 0; part < kParts; ++part) {
      FASTRNN_UNROLL
      for (int j = 0; j < kAcross; ++j)
        b.load(fragments.b[j][part], part, warp_column() + kSquare * j + major,
               first_depth + minor);
    }
    FASTRNN_UNROLL
    for (int i = 0; i < kDown; ++i) {
      FASTRNN_UNROLL
      for (int part = 0; part < kParts; ++part)
        a.load(fragments.a[i][part], part, warp_row() + kSquare * i + minor, first_depth + major);
    }
    return fragments;
  }

  FASTRNN_DEVICE void multiply(const Fragments& fragments) {
    FASTRNN_UNROLL
    for (int i = 0; i < kDown; ++i) {
      float chains[2 * kAcross][4] = {};
      const auto extend = [&](Part of_a, Part of_b) {
        FASTRNN_UNROLL
        for (int j = 0; j < 2 * kAcross; ++j) {
          const std::uint32_t* const b = &fragments.b[j / 2][of_b][j % 2 * 2];
          multiply_tile<BFloat16>(chains[j], fragments.a[i][of_a], {b[0], b[1]});
        }
      };
      extend(kLow, kHigh), extend(kHigh, kLow), extend(kMiddle, kMiddle);
      extend(kMiddle, kHigh), extend(kHigh, kMiddle);
      extend(kHigh, kHigh);
      FASTRNN_UNROLL
      for (int j = 0; j < 2 * kAcross; ++j) {
        FASTRNN_UNROLL
        for (int k = 0; k < 4; ++k) sums_[i][j][k] += chains[j][k];
      }
    }
  }

  FASTRNN_DEVICE void store(const Window& window) const {
    using Pair = Pack<float, 2>;
    const int width = window.width();
    const bool in_pairs = is_aligned_for<Pair>(window.result_row(0)) && width % 2 == 0;
    std::uint64_t doubtful = 0;  // A bit for each result.
    FASTRNN_UNROLL
    for (int i = 0; i < 2 * kDown; ++i) {
      if (row(i) >= window.height()) break;
      float* const to = window.result_row(row(i));
      FASTRNN_UNROLL
      for (int j = 0; j < 2 * kAcross; ++j) {
        const float* const sums = &sums_[i / 2][j][i % 2 * 2];
        const Pair pair{{sums[0] * kUnlift, sums[1] * kUnlift}};
        if (in_pairs && column(j) < width) *reinterpret_cast<Pair*>(to + column(j)) = pair;
        FASTRNN_UNROLL
        for (int k = 0; k < 2; ++k) {
          if (!in_pairs && column(j) + k < width) to[column(j) + k] = pair.values[k];
          if (!is_trusted(pair.values[k])) doubtful |= 1ull << (i * kColumns + 2 * j + k);
        }
      }
    }
    repair(window, doubtful);
  }

 private:
  static constexpr int kColumns = 4 * kAcross;  // Of a thread.
  static_assert(2 * kDown * kColumns <= 64);
  static constexpr float kUnlift = 1 / (kLift * kLift);

  static FASTRNN_DEVICE unsigned lane() { return thread_index() % unsigned{kWarp}; }
  static FASTRNN_DEVICE unsigned warp() { return thread_index() / unsigned{kWarp}; }
  static FASTRNN_DEVICE unsigned warp_row() { return warp() % kWarpsDown * kDown * kSquare; }
  static FASTRNN_DEVICE unsigned warp_column() { return warp() / kWarpsDown * kAcross * kSquare; }
  // A thread's rows, and the first columns of its pairs.
  static FASTRNN_DEVICE int row(int i) { return warp_row() + 8 * i + lane() / 4; }
  static FASTRNN_DEVICE int column(int j) { return warp_column() + 8 * j + lane() % 4 * 2; }

  // Parts cannot hold an infinity, and lifted values overflow early. Either leaves NaN or a sum at
  // the top of the range.
  static FASTRNN_DEVICE bool is_trusted(float result) {
    return std::fabs(result) < 0x1p126f * kUnlift;
  }

  // Works out again those of the thread's stored results that cannot be trusted.
  static FASTRNN_DEVICE void repair(const Window& window, std::uint64_t doubtful) {
    FASTRNN_DO_NOT_UNROLL
    for (int n = 0; doubtful != 0; ++n, doubtful >>= 1) {
      const int i = row(n / kColumns), j = column(n % kColumns / 2) + n % 2;
      if (doubtful & 1 && j < window.width()) window.result_row(i)[j] = window.plain_sum(i, j);
    }
  }

  float sums_[kDown][2 * kAcross][4] = {};
};

}  // namespace fastrnn::cuda::bulk
