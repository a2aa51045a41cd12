// What all cells have in common.
//
// A cell is its pointwise equations and nothing else; the engines compute the products. Its `Math`
// names the value type, a SIMD vector or a scalar, and supplies tanh and sigmoid for it.
#pragma once

#ifdef __CUDACC__
#define FASTRNN_EQUATION __device__ __forceinline__
#else
#define FASTRNN_EQUATION inline __attribute__((always_inline))
#endif

namespace fastrnn {

// An Elman cell goes by its activation.
enum class Kind { tanh, relu, sigmoid, identity, gru, gru_reset_before, lstm };

// A value that a unit carries from step to step, apart from the products.
enum class Memory { none, h, c };

// The one description of a cell. Python reads it too.
struct CellShape {
  int gates;
  int kept;  // Values of each unit that training saves. A cell that keeps none is given h.
  Memory memory;
  // Whether the last gate's recurrent sum is scaled before it meets the input's. Then the biases
  // cannot be added up, and that input sum has a gradient of its own, listed after the gates'.
  bool scales_last_sum = false;
  // Whether the last gate's recurrent product takes `Cell::gated_state` in place of h.
  bool gates_last_operand = false;
  bool may_project = false;  // Whether a layer may multiply h by a further matrix.

  constexpr int states() const { return 1 + (memory == Memory::c); }  // h, and any c.
  constexpr int gates_from_h() const { return gates - gates_last_operand; }
  // The gradients that the cell gives for each unit's sums.
  constexpr int sum_gradients() const { return gates + scales_last_sum; }
};

constexpr int kMostGates = 4, kMostKept = 5;

// One unit at one step. A cell uses only as much of these as its shape says.
template <class Value>
struct ForwardUnit {
  Value input[kMostGates], recurrent[kMostGates];  // Each gate's two sums, biases included.
  Value memory;                                    // Updated.
  Value kept[kMostKept];                           // Written.
};

template <class Value>
struct BackwardUnit {
  Value h, kept[kMostKept];
  Value dh;                 // From the output, and from the next step's product.
  Value dgated;             // The gradient of `gated_state`.
  Value dmemory;            // Updated. Memory::h adds to the gradient of the state.
  Value dsums[kMostGates];  // Written: the gradients of the recurrent sums.
};

}  // namespace fastrnn
