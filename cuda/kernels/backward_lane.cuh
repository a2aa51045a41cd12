// A lane of the backward pass. See lanes.cuh.
//
// Its operands are the gradients of a step's sums. Their product is the gradient of the state
// before the step, so it arrives a step late, and one extra step collects the last.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

template <class S>
struct BackwardArrays : Recurrence<S> {
  const S* h;  // For a cell that keeps nothing.
  const Sum<S>* kept;
  const S* dy;  // May be null, as may the gradients of the final states.
  const Sum<S>*final_dh, *final_dc;
  Sum<S>*initial_dh, *initial_dc;
  // These are zero where a step does not count, so that products over all rows are right.
  S *dsums, *dinput_sums;  // The same array, unless the cell scales its last sum.
  S* dprojected;
  double* bias_sums;  // [B, columns]; see `BiasGradient`.
};

template <class S, Form kForm>
class BackwardLane : public LanePlace<S, kForm> {
  using Place = LanePlace<S, kForm>;
  using Place::in_state, Place::is_output_, Place::is_unit_, Place::outputs;

 public:
  using Arrays = BackwardArrays<S>;
  using typename Place::Cell;
  using typename Place::Value;

  static constexpr bool kBackward = true, kIsPlain = false, kIsFused = false;
  static constexpr int kOperands = Cell::kGatesFromH, kSums = 1, kExtraSteps = 1;
  static constexpr int kGradients = Cell::kSumGradients;

  template <int kCount>
  struct Fetched {
    Loaded<Value, kCount> kept[kMostKept];
    Loaded<S, kCount> h, dy;
  };

  struct Input {
    Value kept[kMostKept], h, dy;
  };

  // Zeros, unless the step counts.
  struct Results {
    Value dsums[kGradients], dprojected;
  };

  template <int kCount>
  struct Columns {
    Column<const S, kCount> h, dy;
    Column<const Value, kCount> kept;
    Column<S, kCount> dsums, dinput_sums, dprojected;

    FASTRNN_DEVICE Columns(const Arrays& layer, int index)
        : h(layer.h, index, layer.units, layer.level_width),
          dy(layer.dy, index, layer.dy ? outputs(layer) : 0, layer.level_width),
          kept(layer.kept, index, layer.units, Cell::kKept * layer.units),
          dsums(layer.dsums, index, layer.units, Cell::kGates * layer.units),
          dinput_sums(layer.dinput_sums, index, layer.units, Cell::kGates * layer.units),
          dprojected(layer.dprojected, index, layer.outputs, layer.outputs) {}

    FASTRNN_DEVICE void fetch(Access access, Fetched<kCount>& fetched) const {
      dy.load(access, 0, fetched.dy);
      if constexpr (Cell::kKept == 0) {
        h.load(access, 0, fetched.h);
      } else {
        FASTRNN_UNROLL
        for (int i = 0; i < Cell::kKept; ++i) kept.load(access, i, fetched.kept[i]);
      }
    }

    FASTRNN_DEVICE void store(Access access, const Results (&all)[kCount]) const {
      if (Cell::kProjects)
        dprojected.store(access, 0, all, [](const Results& own) { return own.dprojected; });
      const auto write = [&](const Column<S, kCount>& column, int last) {
        FASTRNN_UNROLL
        for (int gate = 0; gate < Cell::kGates; ++gate) {
          const int i = gate == Cell::kGates - 1 ? last : gate;
          column.store(access, gate, all, [i](const Results& own) { return own.dsums[i]; });
        }
      };
      write(dsums, Cell::kGates - 1);
      if (Cell::kScalesLastSum) write(dinput_sums, kGradients - 1);
    }
  };

  struct Carried {
    CompensatedSum<Value> bias_sums[kGradients];
    Value dh, dmemory, factor;
    Flags flags;  // Of the step whose product is on its way.
  };

  FASTRNN_DEVICE BackwardLane(const Arrays& layer, int index) : Place(layer, index) {}

  FASTRNN_DEVICE Carried start(const Arrays& layer, int sequence) const {
    Carried carried{};
    carried.dh = this->load_state(layer, layer.final_dh, sequence, outputs(layer));
    if (Cell::kMemory == Memory::c)
      carried.dmemory = this->load_state(layer, layer.final_dc, sequence, layer.units);
    carried.factor = this->recurrent_factor(layer, sequence);
    return carried;
  }

  template <int kCount>
  static FASTRNN_DEVICE Input prepare(const Fetched<kCount>& fetched, int j) {
    Input input{{}, Cell::kKept == 0 ? fetched.h.take(j) : 0, fetched.dy.take(j)};
    FASTRNN_UNROLL
    for (int i = 0; i < Cell::kKept; ++i) input.kept[i] = fetched.kept[i].take(j);
    return input;
  }

  FASTRNN_DEVICE Value inner_operand(const Arrays& layer, const Carried& carried,
                                     const Input& input, Flags, const Value (&sums)[kSums]) const {
    const BackwardUnit<Value> unit =
        make_unit(input, arriving_dh(layer, carried, sums[0]), carried.dmemory);
    if constexpr (Cell::kGatesLastOperand) {
      return Cell::Equations::candidate_gradient(unit);
    } else {
      return unit.dh;
    }
  }

  template <class Equations>
  FASTRNN_DEVICE Results advance(Equations, const Arrays& layer, Carried& carried,
                                 const Input& input, Flags flags, const Value (&sums)[kSums],
                                 Value inner_sum) const {
    const bool counts = flags & kCounts;
    carried.dh = arriving_dh(layer, carried, sums[0]);
    carried.flags = flags;
    BackwardUnit<Value> unit = make_unit(input, carried.dh, carried.dmemory);
    Results results{{}, counts ? unit.dh : 0};
    if (Cell::kProjects) unit.dh = inner_sum;
    if (Cell::kGatesLastOperand) unit.dgated = inner_sum * carried.factor;
    Equations::backward(unit);
    if (Cell::kMemory != Memory::none && counts)
      carried.dmemory = layer.restarts(flags) ? 0 : unit.dmemory;
    FASTRNN_UNROLL
    for (int i = 0; i < kGradients; ++i) {
      results.dsums[i] = counts ? unit.dsums[i] : 0;
      carried.bias_sums[i].add(results.dsums[i]);
    }
    return results;
  }

  static FASTRNN_DEVICE Results before_first_step(const Carried&) { return {}; }

  static FASTRNN_DEVICE void offer(const Carried&, const Results& results,
                                   Value (&operands)[kOperands]) {
    FASTRNN_UNROLL
    for (int i = 0; i < kOperands; ++i) operands[i] = results.dsums[i];
  }

  FASTRNN_DEVICE void finish(const Arrays& layer, int sequence, const Carried& carried) const {
    if (is_output_) {
      *in_state(layer.initial_dh, sequence, outputs(layer)) =
          carried.dh + (Cell::kMemory == Memory::h ? carried.dmemory : 0);
    }
    if (!is_unit_) return;
    if (Cell::kMemory == Memory::c)
      *in_state(layer.initial_dc, sequence, layer.units) = carried.dmemory;
    double* const bias_sums = in_state(layer.bias_sums, sequence, kGradients * layer.units);
    FASTRNN_UNROLL
    for (int i = 0; i < kGradients; ++i) bias_sums[i * layer.units] = carried.bias_sums[i].total();
  }

 private:
  static FASTRNN_DEVICE Value arriving_dh(const Arrays& layer, const Carried& carried, Value sum) {
    const Value from_product = layer.restarts(carried.flags) ? 0 : sum * carried.factor;
    return carried.flags & kCounts ? from_product : carried.dh;
  }

  static FASTRNN_DEVICE BackwardUnit<Value> make_unit(const Input& input, Value dh, Value dmemory) {
    BackwardUnit<Value> unit{input.h, {}, dh + input.dy, 0, dmemory, {}};
    FASTRNN_UNROLL
    for (int i = 0; i < kMostKept; ++i) unit.kept[i] = input.kept[i];
    return unit;
  }
};

}  // namespace fastrnn::cuda
