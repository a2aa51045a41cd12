// A call's arguments, and the checks that make a problem of them. Every device and every front end
// relies on these, and on no others, for shapes and lengths.
#pragma once

#include <vector>

#include "core/batch.h"
#include "core/dropout.h"
#include "core/model.h"

namespace fastrnn {

// A state or its gradient, with an absent array for zeros. An empty one is all zeros.
//
// Flattened, it has each layer's h, and after that h any c. Stacked, as PyTorch's modules have it,
// it has one h of [layers, B, H] and any c likewise.
using States = std::vector<Array>;

struct Arguments {
  Array x{};
  States states{};
  Array lengths{}, mask{}, reset{}, batch_sizes{};
  Dropout dropout{};
  Array seed{};  // [1] on a GPU, in place of the dropout's own.
  bool batch_first = false, one_step = false;
  bool stacked = false;  // Then there is no `last`.
  bool sequences = true, save = false;
  Array y{};  // To be filled, in place of a new array.

  Steps steps(const Batch& batch) const {
    return {static_cast<const std::int64_t*>(lengths.data), lengths.on_host,
            batch.view<const std::uint8_t>(mask), batch.view<const std::uint8_t>(reset),
            static_cast<const std::int64_t*>(batch_sizes.data)};
  }
};

// All that both passes know of a call, apart from its arrays. Each device adds its plan and tape.
struct Problem : Batch {
  Problem(const Model& model, const Arguments& arguments);

  // Refuses gradients that lack the shapes of the results.
  void check_gradients(const Array& dy, const Array& dlast, const States& dstates) const;

  Sizes last_shape() const { return each_sequence().append(network.outputs()); }
  std::vector<Sizes> state_shapes() const;

  // A layer's rows of h (part 0) or c (part 1).
  template <class T>
  Matrix<T> state_rows(const States& states, Index layer, int part) const {
    const Layer& of = network.layers()[layer];
    if (states.empty() || part >= of.cell.states()) return {};
    if (!stacked) return states[of.state + part].matrix<T>();
    return states[part].matrix<T>(layer).from(unbatched ? layer : 0);
  }

  Type type;
  Network network;
  Dropout dropout;
  bool stacked, save;

 private:
  void check_states(const States& states, const char* argument) const;
};

}  // namespace fastrnn
