// A lane of the forward pass. See lanes.cuh.
#pragma once

#include "kernels/lanes.cuh"

namespace fastrnn::cuda {

// Any of the biases, the initial states, `last` and the results over time may be null.
template <class S>
struct ForwardArrays : Recurrence<S> {
  const S *b_ih, *b_hh;
  const S* input_sums;  // Null if the kernel makes them from the next three.
  const S *x, *w_ih;
  int inputs;
  const Sum<S>*initial_h, *initial_c;
  Sum<S>*final_h, *final_c;
  S *y, *y_copy, *last;
  Sum<S>* kept;
  // The operands of each step's products, for the weights' gradients.
  S *previous_h, *inner_operands;

  // See `Pass`.
  bool is_plain() const {
    const bool is_tanh_or_gated = this->kind == Kind::tanh || shape_of(this->kind).gates > 1;
    return is_tanh_or_gated && !previous_h && !this->schedule.flags &&
           this->dropout.settings.recurrent == 0;
  }
};

template <class S, Form kForm, Pass kPass>
class ForwardLane : public LanePlace<S, kForm> {
  using Place = LanePlace<S, kForm>;
  using Place::in_state, Place::is_output_, Place::is_unit_, Place::outputs;

 public:
  using Arrays = ForwardArrays<S>;
  using typename Place::Cell;
  using typename Place::Value;

  static constexpr bool kBackward = false;
  static constexpr bool kIsPlain = kPass == Pass::plain || kPass == Pass::plain_fused;
  static constexpr bool kIsFused = kPass == Pass::plain_fused || kPass == Pass::general_fused;
  static constexpr int kOperands = 1, kSums = Cell::kGatesFromH, kExtraSteps = 0;

  template <int kCount>
  struct Fetched {
    Loaded<S, kCount> sums[Cell::kGates];
  };

  struct Input {
    Value sums[Cell::kGates];
  };

  // Zeros unless the step counts, apart from `kept` and a plain pass's h, which are then not
  // stored.
  struct Results {
    Value h, previous_h, inner_operand, kept[kMostKept];
    bool counts;
  };

  template <int kCount>
  struct Columns {
    Column<const S, kCount> input_sums;
    Column<S, kCount> y, y_copy, previous_h, inner_operands;
    Column<Value, kCount> kept;
    bool saves;

    // Either of the two targets of h serves as y, so inference has no other.
    FASTRNN_DEVICE Columns(const Arrays& layer, int index)
        : input_sums(layer.input_sums, index, layer.units, Cell::kGates * layer.units),
          y(layer.y ? layer.y : layer.y_copy, index, layer.y || layer.y_copy ? outputs(layer) : 0,
            layer.level_width),
          y_copy(layer.y_copy, index, layer.y && layer.y_copy ? outputs(layer) : 0,
                 layer.level_width),
          previous_h(layer.previous_h, index, outputs(layer), outputs(layer)),
          inner_operands(layer.inner_operands, index, layer.units, layer.units),
          kept(layer.kept, index, layer.units, Cell::kKept * layer.units),
          saves(!kIsPlain && layer.previous_h) {}

    FASTRNN_DEVICE void fetch(Access access, Fetched<kCount>& fetched) const {
      FASTRNN_UNROLL
      for (int gate = 0; !kIsFused && gate < Cell::kGates; ++gate)
        input_sums.load(access, gate, fetched.sums[gate]);
    }

    FASTRNN_DEVICE void store(Access access, const Results (&all)[kCount]) const {
      const auto h = [](const Results& own) { return own.h; };
      y.store(access, 0, all, h);
      if (!saves) return;
      y_copy.store(access, 0, all, h);
      previous_h.store(access, 0, all, [](const Results& own) { return own.previous_h; });
      if (Cell::kHasInnerProduct)
        inner_operands.store(access, 0, all, [](const Results& own) { return own.inner_operand; });
      access.wanted &= all[0].counts;
      if constexpr (Cell::kKept > 0) {
        FASTRNN_UNROLL
        for (int i = 0; i < Cell::kKept; ++i)
          kept.store(access, i, all, [i](const Results& own) { return own.kept[i]; });
      }
    }
  };

  struct Carried {
    Value state[Cell::kMemory == Memory::c ? 2 : 1], factor;

    FASTRNN_DEVICE Value h() const { return state[0]; }
    FASTRNN_DEVICE Value memory() const { return state[Cell::kMemory == Memory::c]; }
  };

  FASTRNN_DEVICE ForwardLane(const Arrays& layer, int index) : Place(layer, index) {
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      const auto load = [&](const S* array, int width, int column) {
        const bool exists = array && is_unit_ && column < width;
        return exists ? widen(array[Index{gate * layer.units + index} * width + column]) : 0;
      };
      const bool apart = Cell::kScalesLastSum && gate == Cell::kGates - 1;
      biases_[gate] = load(layer.b_ih, 1, 0);
      (apart ? last_recurrent_bias_ : biases_[gate]) += load(layer.b_hh, 1, 0);
      FASTRNN_UNROLL
      for (int i = 0; kIsFused && i < kMostFusedInputs; ++i)
        input_weights_[gate][i] = settled(load(layer.w_ih, layer.inputs, i));
    }
  }

  FASTRNN_DEVICE Carried start(const Arrays& layer, int sequence) const {
    Carried carried{{this->load_state(layer, layer.initial_h, sequence, outputs(layer))},
                    kIsPlain ? 1 : this->recurrent_factor(layer, sequence)};
    if constexpr (Cell::kMemory == Memory::c)
      carried.state[1] = this->load_state(layer, layer.initial_c, sequence, layer.units);
    return carried;
  }

  template <int kCount>
  FASTRNN_DEVICE Input prepare(const Fetched<kCount>& fetched, int j) const {
    Input input;
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate)
      input.sums[gate] = kIsFused ? biases_[gate] : pinned(biases_[gate] + fetched.sums[gate][j]);
    return input;
  }

  // What a fused pass does in place of fetching its sums.
  FASTRNN_DEVICE void add_input_product(Input& input, const InputRow<S>& x) const {
    FASTRNN_UNROLL
    for (int i = 0; i < Cell::kGates * kMostFusedInputs; ++i) {
      const int gate = i % Cell::kGates, feature = i / Cell::kGates;
      input.sums[gate] += input_weights_[gate][feature] * x.values[feature];
    }
  }

  FASTRNN_DEVICE Value inner_operand(const Arrays& layer, const Carried& carried,
                                     const Input& input, Flags flags,
                                     const Value (&sums)[kSums]) const {
    ForwardUnit<Value> unit = make_unit(carried, input, layer.restarts(flags), sums, 0);
    if constexpr (Cell::kGatesLastOperand) {
      return Cell::Equations::gated_state(unit) * carried.factor;
    } else {
      return Cell::Equations::forward(unit);
    }
  }

  template <class Equations>
  FASTRNN_DEVICE Results advance(Equations, const Arrays& layer, Carried& carried,
                                 const Input& input, Flags flags, const Value (&sums)[kSums],
                                 Value inner_sum) const {
    const bool counts = flags & kCounts, restarts = !kIsPlain && layer.restarts(flags);
    ForwardUnit<Value> unit = make_unit(carried, input, restarts, sums, inner_sum);
    const Value own_h = Equations::forward(unit), h = Cell::kProjects ? inner_sum : own_h;
    Results results{counts || kIsPlain ? h : 0,
                    counts && !restarts ? carried.h() * carried.factor : 0,
                    0,
                    {},
                    counts};
    FASTRNN_UNROLL
    for (int i = 0; i < kMostKept; ++i) results.kept[i] = unit.kept[i];
    if constexpr (Cell::kHasInnerProduct)
      results.inner_operand = counts ? inner_operand(layer, carried, input, flags, sums) : 0;
    carried.state[0] = counts ? h : carried.h();
    if constexpr (Cell::kMemory == Memory::c)
      carried.state[1] = counts ? unit.memory : carried.memory();
    return results;
  }

  static FASTRNN_DEVICE void offer(const Carried& carried, const Results& results,
                                   Value (&operands)[kOperands]) {
    operands[0] = kIsPlain ? results.h : carried.h() * carried.factor;
  }

  static FASTRNN_DEVICE Results before_first_step(const Carried& carried) { return {carried.h()}; }

  FASTRNN_DEVICE void finish(const Arrays& layer, int sequence, const Carried& carried) const {
    if (is_output_) *in_state(layer.final_h, sequence, outputs(layer)) = carried.h();
    if (is_output_ && layer.last)
      *in_state(layer.last, sequence, layer.level_width) = narrow<S>(carried.h());
    if (is_unit_ && Cell::kMemory == Memory::c)
      *in_state(layer.final_c, sequence, layer.units) = carried.memory();
  }

 private:
  FASTRNN_DEVICE ForwardUnit<Value> make_unit(const Carried& carried, const Input& input,
                                              bool restarts, const Value (&sums)[kSums],
                                              Value inner_sum) const {
    ForwardUnit<Value> unit{};
    FASTRNN_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) unit.input[gate] = input.sums[gate];
    FASTRNN_UNROLL
    for (int gate = 0; gate < kSums; ++gate) unit.recurrent[gate] = restarts ? 0 : sums[gate];
    if (Cell::kGatesLastOperand) unit.recurrent[Cell::kGates - 1] = inner_sum;
    if (Cell::kScalesLastSum) unit.recurrent[Cell::kGates - 1] += last_recurrent_bias_;
    unit.memory = restarts ? 0 : carried.memory();
    return unit;
  }

  Value biases_[Cell::kGates], last_recurrent_bias_ = 0;
  Value input_weights_[Cell::kGates][kMostFusedInputs];
};

}  // namespace fastrnn::cuda
