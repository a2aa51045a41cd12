// A thread's lanes, and their way through the rows of a sequence.
#pragma once

#include <utility>

#include "kernels/backward_lane.cuh"
#include "kernels/forward_lane.cuh"

namespace fastrnn::cuda {

template <class S, Form kForm, Pass kPass>
using LaneOf = std::conditional_t<kPass == Pass::backward, BackwardLane<S, kForm>,
                                  ForwardLane<S, kForm, kPass>>;

template <class S, Pass kPass>
using ArraysOf = typename LaneOf<S, Form::elman, kPass>::Arrays;

// The rows of a sequence in the order of their visit. One past the last sequence has none.
struct Walk {
  int extent;
  Row start, stride;  // Modulo 2^32.

  FASTRNN_DEVICE bool has(int step) const { return step < extent; }
  FASTRNN_DEVICE Row row(int step) const { return start + step * stride; }
};

// The layer's units are a multiple of `kCount`. Lanes past the last touch no memory, and their
// operands are zero. If `kAllStepsCount`, the caller takes no step that a walk lacks.
template <class Lane, int kCount, bool kAllStepsCount = false>
class LaneSet {
  using Arrays = typename Lane::Arrays;
  using Value = typename Lane::Value;

 public:
  using Operands = Value[kCount][Lane::kOperands];
  using Sums = Value[kCount][Lane::kSums];

  struct Fetched {
    typename Lane::template Fetched<kCount> values;
    Loaded<std::uint8_t, 1> flags;
  };

  struct Inputs {
    typename Lane::Input lanes[kCount];
    Flags flags;
  };

  struct Results {
    typename Lane::Results lanes[kCount];
  };

  struct Carried {
    typename Lane::Carried lanes[kCount];
  };

  // Several threads may compute one lane; only one of them `writes`.
  FASTRNN_DEVICE LaneSet(const Arrays& layer, int first_index, bool writes)
      : LaneSet(std::make_integer_sequence<int, kCount>(), layer, first_index, writes) {}

  FASTRNN_DEVICE Walk walk(int sequence) const {
    const Schedule& schedule = layer_.schedule;
    if (sequence >= schedule.sequences) return {};
    const Walk upwards{schedule.extent(sequence), schedule.first_row(sequence),
                       static_cast<Row>(schedule.rows_per_step)};
    if (layer_.reverse == Lane::kBackward) return upwards;
    return {upwards.extent, upwards.row(upwards.extent - 1), -upwards.stride};
  }

  FASTRNN_DEVICE Carried start(int sequence, Operands& operands) const {
    Carried carried{};
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (exists() && sequence < layer_.schedule.sequences)
        carried.lanes[j] = lanes_[j].start(layer_, sequence);
      Lane::offer(carried.lanes[j], Lane::before_first_step(carried.lanes[j]), operands[j]);
    }
    return carried;
  }

  // `fetched` must start as zeros, which stay wherever a lane has nothing to load.
  FASTRNN_DEVICE void fetch(const Walk& walk, int step, Fetched& fetched) const {
    const Access access{walk.has(step), walk.row(step)};
    fetched.flags = {access.wanted ? kCounts : 0u};
    if (!Lane::kIsPlain) flags_.load(access, 0, fetched.flags);
    columns_.fetch(access, fetched.values);
  }

  // Masking the flags settles them.
  FASTRNN_DEVICE Inputs prepare(const Fetched& fetched) const {
    Inputs inputs{{}, kAllStepsCount ? kCounts : pinned(fetched.flags.words[0] & kPossibleFlags)};
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) inputs.lanes[j] = lanes_[j].prepare(fetched.values, j);
    return inputs;
  }

  FASTRNN_DEVICE void add_input_product(Inputs& inputs,
                                        const InputRow<typename Lane::Stored>& x) const {
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) lanes_[j].add_input_product(inputs.lanes[j], x);
  }

  FASTRNN_DEVICE Value inner_operand(const Carried& carried, const Inputs& inputs,
                                     const Sums& sums) const {
    static_assert(kCount == 1);
    return lanes_[0].inner_operand(layer_, carried.lanes[0], inputs.lanes[0], inputs.flags,
                                   sums[0]);
  }

  FASTRNN_DEVICE Results advance(Carried& carried, const Inputs& inputs, const Sums& sums,
                                 Operands& operands, Value inner_sum = 0) const {
    Results results;
    Lane::Cell::apply(Lane::kIsPlain ? Kind::tanh : layer_.kind, [&](auto equations) {
      FASTRNN_UNROLL
      for (int j = 0; j < kCount; ++j) {
        results.lanes[j] = lanes_[j].advance(equations, layer_, carried.lanes[j], inputs.lanes[j],
                                             inputs.flags, sums[j], inner_sum);
      }
    });
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      Lane::offer(carried.lanes[j], results.lanes[j], operands[j]);
      FASTRNN_UNROLL
      for (Value& operand : operands[j]) operand = exists() ? operand : 0;
    }
    return results;
  }

  FASTRNN_DEVICE void store(const Walk& walk, int step, const Results& results) const {
    columns_.store({writes_ && (kAllStepsCount || walk.has(step)), walk.row(step)}, results.lanes);
  }

  // Past the extent come rows of padding, unless the batch is packed.
  FASTRNN_DEVICE void finish(int sequence, const Carried& carried) const {
    const Schedule& schedule = layer_.schedule;
    if (sequence >= schedule.sequences) return;
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (writes_) lanes_[j].finish(layer_, sequence, carried.lanes[j]);
    }
    if (schedule.first_rows) return;
    const Row first_row = schedule.first_row(sequence);
    FASTRNN_DO_NOT_UNROLL
    for (int t = schedule.extent(sequence); t < schedule.steps; ++t)
      columns_.store({writes_, first_row + t * schedule.rows_per_step}, Results{}.lanes);
  }

 private:
  template <int... kIndices>
  FASTRNN_DEVICE LaneSet(std::integer_sequence<int, kIndices...>, const Arrays& layer,
                         int first_index, bool writes)
      : layer_(layer),
        lanes_{Lane(layer, first_index + kIndices)...},
        columns_(layer, first_index),
        flags_(layer.schedule.flags, 0, layer.schedule.flags ? 1 : 0, 1),
        writes_(writes) {}

  static constexpr Flags kPossibleFlags =
      Lane::kIsPlain ? kCounts : kCounts | kRestartsForward | kRestartsReversed;

  FASTRNN_DEVICE bool exists() const { return lanes_[0].exists(); }

  const Arrays& layer_;
  Lane lanes_[kCount];
  typename Lane::template Columns<kCount> columns_;
  Column<const std::uint8_t, 1> flags_;
  bool writes_;
};

}  // namespace fastrnn::cuda
