// The loop of the kernels that keep w_hh on the chip. A family supplies the product.
#pragma once

#include "kernels/lane_set.cuh"
#include "kernels/links.cuh"

namespace fastrnn::cuda {

// The rows of the grid are the directions of one level.
template <class Arrays>
struct Level {
  Arrays layers[2];
  Mailboxes mailboxes;
};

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
  LaneSet<Lane, kLanes> set(layer, first_sequence + product.sequence(), product.first_unit(),
                            product.writes());

  typename Lane::Value operands[kLanes][Lane::kOperands], sums[kLanes][Lane::kSums];
  FASTRNN_UNROLL
  for (int j = 0; j < kLanes; ++j) set.lanes[j].offer({}, operands[j]);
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
      const auto results = set.advance(layer, ahead[i], sums, operands);
      product.post(operands);
      set.store(layer, time_of<Lane>(layer, first + i, extent), results);
      ahead[i] = set.fetch(layer, time_of<Lane>(layer, first + i + kAhead, extent));
    }
  }
  product.channel.collect();  // Every post is collected, which keeps the blocks in step.
  set.finish(layer);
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
