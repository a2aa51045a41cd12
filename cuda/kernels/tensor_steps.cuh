// The tensor family's loop. A group of blocks takes up to 64 sequences through their steps, in
// tiles of eight. The tiles take turns, so that one's message travels while the others compute.
#pragma once

#include "kernels/lane_set.cuh"
#include "kernels/tensor_product.cuh"

namespace fastrnn::cuda {

// Each thread's copy of a value, in shared memory with no bank conflicts.
template <class T, int kThreads>
class Stash {
  static constexpr int kWords = sizeof(T) / 4;

 public:
  FASTRNN_DEVICE void put(const T& value) {
    std::uint32_t words[kWords];
    memcpy(words, &value, sizeof(T));
    FASTRNN_UNROLL
    for (int i = 0; i < kWords; ++i) words_[i][thread_index()] = words[i];
  }

  FASTRNN_DEVICE T get() const {
    std::uint32_t words[kWords];
    FASTRNN_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = words_[i][thread_index()];
    T value;
    memcpy(&value, words, sizeof(T));
    return value;
  }

 private:
  std::uint32_t words_[kWords][kThreads];
};

template <class Lane, Link kLink, int kWidth, int kBlocks>
class TensorSteps {
  using Product = TensorProduct<Lane, kLink, kWidth, kBlocks>;
  using Exchange = typename Product::Exchange;
  using Set = LaneSet<Lane, Product::kLanes>;
  using Carried = typename Set::Carried;

 public:
  static constexpr Layout kLayout = Product::kLayout;
  static constexpr int kThreads = Product::kThreads;

  static FASTRNN_DEVICE void run(const typename Lane::Arrays& layer, Quad* mailboxes, int tiles) {
    TensorSteps steps(layer, mailboxes, kTakesTurns ? tiles : 1);
    for (int tile = 0; tile < steps.tiles_; ++tile) Exchange::open(shared_of(tile).inbox);
    Exchange::sync_peers();
    const unsigned sequences = steps.tiles_ * kTileSequences;
    FASTRNN_DO_NOT_UNROLL
    for (unsigned first = block_index() / kBlocks * sequences; first < layer.schedule.sequences;
         first += block_count() / kBlocks * sequences) {
      steps.run_group(layer.schedule, first);
    }
    Exchange::sync_peers();
  }

 private:
  // A lone tile's state stays in registers.
  static constexpr bool kTakesTurns = kLayout.most_tiles > 1;

  struct LoneTile {
    typename Product::Inbox inbox;
  };

  struct WaitingTile : LoneTile {
    Stash<Walk, kThreads> walk;
    Stash<Carried, kThreads> carried;
  };

  using Tile = std::conditional_t<kTakesTurns, WaitingTile, LoneTile>;
  static_assert(sizeof(Tile) == Product::kLayout.tile_bytes);

  // The tiles follow the product's own shared memory.
  static FASTRNN_DEVICE Tile& shared_of(int tile) {
    return reinterpret_cast<Tile*>(&shared_memory<typename Product::Shared>() + 1)[tile];
  }

  FASTRNN_DEVICE TensorSteps(const typename Lane::Arrays& layer, Quad* mailboxes, int tiles)
      : product_(shared_memory<typename Product::Shared>(), layer, mailboxes, tiles),
        set_(layer, Product::first_unit(), Product::writes()),
        tiles_(tiles) {}

  // Between blocks, each post is collected: there is none after the last step, nor in a group
  // without steps.
  FASTRNN_DEVICE void run_group(const Schedule& schedule, int first_sequence) {
    const int steps = longest_extent(schedule, first_sequence) + Lane::kExtraSteps;
    const auto sequence_in = [&](int tile) {
      return first_sequence + tile * kTileSequences + Product::sequence();
    };
    typename Set::Operands operands;
    Carried carried;
    Walk walk;
    for (int tile = tiles_ - 1; tile >= 0; --tile) {
      walk = set_.walk(sequence_in(tile));
      carried = set_.start(sequence_in(tile), operands);
      if constexpr (kTakesTurns)
        shared_of(tile).walk.put(walk), shared_of(tile).carried.put(carried);
      if (steps > 0) product_.post(shared_of(tile).inbox, {tile, posts_}, operands);
    }
    product_.start_round(posts_, /*is_groups_first=*/true);
    typename Set::Fetched fetched{};
    set_.fetch(walk, 0, fetched);

    FASTRNN_DO_NOT_UNROLL
    for (int step = 0, tile = 0; step < steps;) {
      Tile& shared = shared_of(tile);
      const bool ends_round = !kTakesTurns || tile + 1 == tiles_;
      const int next_tile = ends_round ? 0 : tile + 1, next_step = step + ends_round;
      typename Set::Inputs inputs;
      const auto prefetch = [&] {
        inputs = set_.prepare(fetched);
        if constexpr (kTakesTurns) walk = shared_of(next_tile).walk.get();
        set_.fetch(walk, next_step, fetched);
      };
      typename Set::Sums sums;
      const Turn turn{tile, posts_ + step}, next{next_tile, posts_ + next_step};
      product_.multiply(shared.inbox, turn, next, sums, prefetch);
      if constexpr (kTakesTurns) carried = shared.carried.get(), walk = shared.walk.get();
      const typename Set::Results results = set_.advance(carried, inputs, sums, operands);
      if (kLink == Link::block || step + 1 < steps)
        product_.post(shared.inbox, {tile, turn.post + 1}, operands);
      if (ends_round) product_.start_round(next.post, /*is_groups_first=*/false);
      set_.store(walk, step, results);
      if constexpr (kTakesTurns) shared.carried.put(carried);
      tile = next_tile, step = next_step;
    }

    posts_ += steps;
    for (int tile = 0; tile < tiles_; ++tile) {
      if constexpr (kTakesTurns) carried = shared_of(tile).carried.get();
      set_.finish(sequence_in(tile), carried);
    }
  }

  FASTRNN_DEVICE int longest_extent(const Schedule& schedule, int first_sequence) const {
    int longest = 0;
    for (int i = thread_index() % kWarp; i < tiles_ * kTileSequences; i += kWarp)
      longest = max(longest, schedule.extent(first_sequence + i));
    return warp_max(longest);
  }

  Product product_;  // First, since loading its weights takes every register.
  const Set set_;
  const int tiles_;
  unsigned posts_ = 0;  // By each tile, for earlier groups.
};

}  // namespace fastrnn::cuda
