// The scalar family's loop: a group of blocks takes one sequence through all its steps.
#pragma once

#include "kernels/input_batch.cuh"
#include "kernels/scalar_product.cuh"

namespace fastrnn::cuda {

template <class Lane, Link kLink, int kWidth, int kBlocks>
class ScalarSteps {
  using S = typename Lane::Stored;
  using Product = ScalarProduct<Lane, kLink, kWidth, kBlocks>;
  using Set = LaneSet<Lane, 1, /*kAllStepsCount=*/Lane::kIsPlain>;

  // A load from global memory outlasts a step, so inputs are requested a batch of steps early. All
  // loads share a scoreboard, and a wait for any is a wait for the newest. So a whole batch is
  // prepared before the next is requested.
  static constexpr int kUsualBatch = Lane::Cell::kGates == 1 ? 8 : kWidth <= 64 ? 4 : 2;
  static constexpr int kBatch = sizeof(S) == 8 ? kUsualBatch / 2 : kUsualBatch;

  struct Shared {
    InputRow<S> x[Product::kThreads / kMostFusedInputs];
    typename Product::Shared product;
  };
  static_assert(sizeof(Shared) <= Product::kLayout.fixed_bytes);

  template <class Arrays>
  static FASTRNN_DEVICE auto input_batch([[maybe_unused]] const Arrays& layer,
                                         [[maybe_unused]] Shared& shared) {
    if constexpr (Lane::kIsFused) {
      return InputBatch<S, kBatch>(layer, shared.x);
    } else {
      return nullptr;
    }
  }

 public:
  static constexpr Layout kLayout = Product::kLayout;
  static constexpr int kThreads = Product::kThreads;

  static FASTRNN_DEVICE void run(const typename Lane::Arrays& layer, Quad*, int) {
    Shared& shared = shared_memory<Shared>();
    const int sequence = block_index() / kBlocks;
    const Set set(layer, Product::unit(), Product::writes());
    const Walk walk = set.walk(sequence);
    typename Set::Operands operands;
    typename Set::Carried carried = set.start(sequence, operands);
    typename Set::Fetched ahead[kBatch] = {};
    [[maybe_unused]] auto x = input_batch(layer, shared);
    const auto fetch = [&](int first) {
      if constexpr (Lane::kIsFused) x.fetch(walk, first);
      FASTRNN_UNROLL
      for (int i = 0; i < kBatch; ++i) set.fetch(walk, first + i, ahead[i]);
    };
    fetch(0);

    const Product product(shared.product, layer);
    product.inbox.open();
    product.inbox.sync_peers();
    product.post(0, operands[0]);
    const int steps = walk.extent + Lane::kExtraSteps;
    FASTRNN_DO_NOT_UNROLL
    for (int first = 0; first < steps; first += kBatch) {
      typename Set::Inputs inputs[kBatch];
      FASTRNN_UNROLL
      for (int i = 0; i < kBatch; ++i) inputs[i] = set.prepare(ahead[i]);
      if constexpr (Lane::kIsFused) x.share();
      fetch(first + kBatch);
      const int remaining = pinned(steps - first);
      FASTRNN_UNROLL
      for (int i = 0; i < kBatch && (i == 0 || i < remaining); ++i) {
        if constexpr (Lane::kIsFused) set.add_input_product(inputs[i], x[i]);
        typename Set::Sums sums;
        product.multiply(first + i, sums[0]);
        const typename Set::Results results = set.advance(carried, inputs[i], sums, operands);
        product.post(first + i + 1, operands[0]);
        set.store(walk, first + i, results);
      }
    }
    set.finish(sequence, carried);
    if constexpr (kLink == Link::cluster) product.inbox.collect(steps);
    product.inbox.sync_peers();
  }
};

}  // namespace fastrnn::cuda
