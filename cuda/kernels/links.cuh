// The three ways in which the blocks of a group show each other their operands.
//
// In each step the group posts a message, of which every thread writes its own part and every
// block reads the whole. Posts are numbered, and a block posts only after it has read the one
// before. So no block is ever more than one post ahead of another.
#pragma once

#include "kernels/numbers.cuh"
#include "layouts.h"
#include "platform/exchange.cuh"

namespace fastrnn::cuda {

// Messages in shared memory, from the block's own threads or from a cluster's.
template <Link kLink, class Message, int kBlocks>
class alignas(kQuadBytes) Inbox {
 public:
  // Every thread calls this for each inbox, and then `sync_peers`.
  FASTRNN_DEVICE void open() {
    if constexpr (kLink == Link::cluster) {
      if (thread_index() < kSharedCopies) initialise(arrived_[thread_index()]);
    }
  }

  // No block may write to a peer that has not opened its inboxes, or that has left.
  static FASTRNN_DEVICE void sync_peers() {
    if constexpr (kLink == Link::cluster) sync_cluster();
  }

  FASTRNN_DEVICE Message& message(unsigned post) { return copies_[post % kSharedCopies]; }

  // `to` is in `message(post)`. If `kCopies` threads hold the value, they divide the peers.
  template <int kCopies, class T>
  FASTRNN_DEVICE void send(unsigned post, T* to, T value, int copy) {
    if constexpr (kLink == Link::cluster) {
      FASTRNN_UNROLL
      for (int first = 0; first < kBlocks; first += kCopies) {
        if (kCopies <= kBlocks || copy < kBlocks)
          store_on_peer(to, value, arrived_[post % kSharedCopies], first + copy);
      }
    } else if (kCopies == 1 || copy == 0) {
      *to = value;
    }
  }

  // Waits until the whole group has posted.
  FASTRNN_DEVICE const Message& collect(unsigned post) {
    if constexpr (kLink == Link::cluster) {
      ByteBarrier& arrived = arrived_[post % kSharedCopies];
      if (thread_index() == 0) expect_bytes(arrived, sizeof(Message));
      await_phase(arrived, post / kSharedCopies % 2);
    } else {
      sync_block();
    }
    return message(post);
  }

 private:
  Message copies_[kSharedCopies];
  ByteBarrier arrived_[kSharedCopies];
};

constexpr std::uint32_t kEmptyWord = ~0u;  // A NaN in every type. Mailboxes start full of it.

// Messages in global memory, for blocks that meet in the L2 cache. A reader polls the data itself,
// so a message makes one trip: each post has its own copy in a ring, whose words are `kEmptyWord`
// until they arrive.
//
// A thread that sends post p empties its word of post p - 2, which all have read. That copy is next
// used by post p + 3. Every thread calls `fence_device` between two of its posts, so the emptying
// is ordered before the word of post p + 1. A reader waits for that word, and passes a fence of its
// own before it asks for post p + 3, even if it asks before it has sent its own part of that.
template <int kQuads>
class Mailbox {
 public:
  FASTRNN_DEVICE Mailbox(Quad* all, unsigned index) : all_(all), index_(index) {}

  FASTRNN_DEVICE void send(unsigned post, int position, Quad quad) const {
    FASTRNN_UNROLL
    for (std::uint32_t& word : quad.values) word = min(word, kEmptyWord - 1);
    store_to_l2(copy_of(post) + position, quad);
    store_to_l2(copy_of(post + kMailboxCopies - 2) + position,
                {kEmptyWord, kEmptyWord, kEmptyWord, kEmptyWord});
  }

  // Loads every `kWarp`th quad from `first` on, whether it has arrived or not.
  template <int kCount>
  FASTRNN_DEVICE void request(unsigned post, int first, Quad (&quads)[kCount]) const {
    const Quad* const from = copy_of(post) + first;
    FASTRNN_UNROLL
    for (int i = 0; i < kCount; ++i) quads[i] = load_from_l2(from + i * kWarp);
  }

  // Whether any lane of the warp must ask again.
  template <int kCount>
  static FASTRNN_DEVICE bool lacks_words(const Quad (&quads)[kCount]) {
    std::uint32_t largest = 0;
    FASTRNN_UNROLL
    for (int i = 0; i < kCount * 4; ++i) largest = max(largest, quads[i / 4].values[i % 4]);
    return in_any_lane(largest == kEmptyWord);
  }

 private:
  FASTRNN_DEVICE Quad* copy_of(unsigned post) const {
    return all_ + std::uint64_t{index_ * kMailboxCopies + post % kMailboxCopies} * kQuads;
  }

  Quad* all_;
  unsigned index_;
};

}  // namespace fastrnn::cuda
