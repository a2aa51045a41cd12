// The loop of the kernels that keep w_hh on the chip. A family supplies the product.
#pragma once

#include <utility>

#include "kernels/lanes.cuh"
#include "kernels/links.cuh"

namespace fastrnn::cuda {

// The rows of the grid are the directions of one level.
template <class Arrays>
struct Level {
  Arrays layers[2];
  Mailboxes mailboxes;
};

template <class Lane, int... kIndices>
struct LaneSet {
  static constexpr int kCount = sizeof...(kIndices);

  struct Inputs {
    typename Lane::Input values[kCount];
  };

  FASTRNN_DEVICE LaneSet(std::integer_sequence<int, kIndices...>,
                         const typename Lane::Arrays& layer, int sequence, int first_unit,
                         bool writes)
      : lanes{Lane(layer, sequence, first_unit + kIndices, writes)...} {}

  FASTRNN_DEVICE Inputs fetch(const typename Lane::Arrays& layer, int t) const {
    return {{lanes[kIndices].fetch(layer, t)...}};
  }

  Lane lanes[kCount];
};

template <class Lane, int... kIndices>
FASTRNN_DEVICE LaneSet<Lane, kIndices...> make_lanes(
    std::integer_sequence<int, kIndices...> indices, const typename Lane::Arrays& layer,
    int sequence, int first_unit, bool writes) {
  return {indices, layer, sequence, first_unit, writes};
}

// Takes one group of sequences from its first step to the last of its longest.
template <class Lane, class Product>
FASTRNN_DEVICE void run_group(const typename Lane::Arrays& layer, Product& product,
                              int first_sequence) {
  constexpr int kLanes = Product::kLanesPerThread, kAhead = Product::kStepsAhead;
  int extent = 0;
  FASTRNN_UNROLL
  for (int i = 0; i < Product::kSequences; ++i) {
    const int own = layer.schedule.extent(first_sequence + i);
    extent = own > extent ? own : extent;
  }
  auto set =
      make_lanes<Lane>(std::make_integer_sequence<int, kLanes>(), layer,
                       first_sequence + product.sequence(), product.first_unit(), product.writes());

  typename Lane::Value operands[kLanes][Lane::kOperands], sums[kLanes][Lane::kSums];
  FASTRNN_UNROLL
  for (int j = 0; j < kLanes; ++j) set.lanes[j].offer_first(operands[j]);
  product.post(operands);

  // A load from global memory outlasts a step, so inputs are requested several steps early.
  typename decltype(set)::Inputs ahead[kAhead];
  FASTRNN_UNROLL
  for (int i = 0; i < kAhead; ++i) ahead[i] = set.fetch(layer, time_of<Lane>(layer, i, extent));
  const int steps = extent + Lane::kExtraSteps;
  for (int first = 0; first < steps; first += kAhead) {
    FASTRNN_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (first + i >= steps) break;
      product.multiply(sums);
      typename Lane::Results results[kLanes];
      FASTRNN_UNROLL
      for (int j = 0; j < kLanes; ++j)
        results[j] = set.lanes[j].advance(layer, ahead[i].values[j], sums[j], operands[j]);
      product.post(operands);
      FASTRNN_UNROLL
      for (int j = 0; j < kLanes; ++j)
        set.lanes[j].store(layer, time_of<Lane>(layer, first + i, extent), results[j]);
      ahead[i] = set.fetch(layer, time_of<Lane>(layer, first + i + kAhead, extent));
    }
  }
  product.channel.collect();  // Every post is collected, which keeps the blocks in step.
  FASTRNN_UNROLL
  for (int j = 0; j < kLanes; ++j) set.lanes[j].finish(layer);
}

template <class Lane, class Product>
FASTRNN_DEVICE void run_layer(const typename Lane::Arrays& layer, const Mailboxes& mailboxes) {
  Product product(shared_memory<typename Product::Shared>(), mailboxes, layer);
  const Index stride = block_count() / Product::kBlocks * Product::kSequences;
  for (Index first = block_index() / Product::kBlocks * Product::kSequences;
       first < layer.schedule.sequences; first += stride) {
    run_group<Lane>(layer, product, static_cast<int>(first));
  }
  product.channel.close();
}

template <class Lane, class Product>
FASTRNN_KERNEL(Product::kThreads)
run_persistent(FASTRNN_ARGUMENT Level<typename Lane::Arrays> level) {
  // Elman's step is so short that it is compiled for each direction, which makes the arguments
  // constant operands and not loads.
  if constexpr (Lane::Cell::kGates > 1) {
    run_layer<Lane, Product>(level.layers[grid_row()], level.mailboxes);
  } else if (grid_row() == 0) {
    run_layer<Lane, Product>(level.layers[0], level.mailboxes);
  } else {
    run_layer<Lane, Product>(level.layers[1], level.mailboxes);
  }
}

}  // namespace fastrnn::cuda
