// Dropout masks, as a function of a seed and a position. So none is stored, and they are the same
// on every device and with any threads. python/fastrnn/_dropout.py has the same generator.
#pragma once

#include <cstdint>

#include "cells/cell.h"
#include "core/views.h"

namespace fastrnn {

// A call that is a piece of a larger one says where it starts, and gets that one's masks.
struct Dropout {
  double between_levels = 0, recurrent = 0;
  std::uint64_t seed = 0;
  Index first_step = 0, first_level = 0;

  bool is_valid() const {
    return between_levels >= 0 && between_levels <= 1 && recurrent >= 0 && recurrent <= 1 &&
           first_step >= 0 && first_step < Index{1} << 48;
  }
  bool drops_input(Index level) const { return between_levels > 0 && first_level + level > 0; }
};

// The masks of one level's input, or of one layer's state.
class Masks {
 public:
  static FASTRNN_EQUATION Masks of_input(const Dropout& dropout, Index level) {
    return {dropout, dropout.between_levels, level, 0};
  }
  static FASTRNN_EQUATION Masks of_state(const Dropout& dropout, Index level, bool reverse) {
    return {dropout, dropout.recurrent, level, 1 + reverse};
  }

  // What the values that are kept are multiplied by.
  FASTRNN_EQUATION double scale() const { return scale_; }

  // All the features of a row share a key. A state's mask is that of step 0.
  FASTRNN_EQUATION std::uint64_t key(Index sequence, Index step = 0) const {
    return absorb(absorb(stream_, sequence), first_step_ + step);
  }

  // `Words` is a 32-bit unsigned integer, or a vector of them. The hash is Wellons's lowbias32,
  // without the last step, which touches only bits that are not used.
  template <class Words>
  FASTRNN_EQUATION auto keeps(std::uint64_t key, Words features) const {
    Words bits = features + static_cast<std::uint32_t>(key);
    bits = ((bits ^ bits >> 16) * 0x7feb352du) ^ static_cast<std::uint32_t>(key >> 32);
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits >> 8 >= threshold_;
  }

 private:
  FASTRNN_EQUATION Masks(const Dropout& dropout, double probability, Index level, int use)
      : stream_(absorb(absorb(dropout.seed, 0), 3 * (dropout.first_level + level) + use)),
        first_step_(use == 0 ? dropout.first_step : 0),
        threshold_(static_cast<std::uint32_t>(probability * (1 << 24))),
        scale_(probability < 1 ? 1 / (1 - probability) : 0) {}

  // A step of SplitMix64.
  static FASTRNN_EQUATION std::uint64_t absorb(std::uint64_t key, std::uint64_t counter) {
    key = (key ^ counter) + 0x9e3779b97f4a7c15u;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9u;
    key = (key ^ key >> 27) * 0x94d049bb133111ebu;
    return key ^ key >> 31;
  }

  std::uint64_t stream_;
  Index first_step_;
  std::uint32_t threshold_;
  double scale_;
};

}  // namespace fastrnn
