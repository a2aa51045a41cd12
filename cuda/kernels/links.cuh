// The three ways in which the blocks of a group show each other their operands.
//
// Each thread posts its part of a message, and `collect` returns the whole message. Posts alternate
// between two copies: a block can only be two posts ahead of another after it has collected the one
// between, which the other posted when it had finished reading.
#pragma once

#include "kernel_table.h"
#include "kernels/numbers.cuh"

namespace fastrnn::cuda {

// Global memory for blocks that meet through the L2 cache.
struct Mailboxes {
  static constexpr int kFlagStride = 32;  // Words. Each flag has a cache line to itself.
  static constexpr int kMostBytesPerBlock = 9 << 10;  // Of one message.

  std::uint32_t* flags;  // For each block, how often it has posted. Zero at launch.
  char* messages;        // Two for each group.
};

// `Message` is what a group posts in one step. `kPostedBytes` leaves out its padding. Mail
// through the L2 cache is fetched into shared memory, unless `kReadsInPlace`.
template <Link kLink, class Message, int kPostedBytes, int kBlocks, int kThreads,
          bool kReadsInPlace = false>
class Channel {
 public:
  static_assert((kLink == Link::block) == (kBlocks == 1) && sizeof(Message) % 16 == 0);
  static_assert(sizeof(Message) <= kBlocks * Mailboxes::kMostBytesPerBlock);

  using Chunk = Pack<std::uint32_t, 4>;

  struct alignas(16) Shared {
    Chunk copies[kLink == Link::l2 ? 1 : 2][kReadsInPlace ? 1 : sizeof(Message) / sizeof(Chunk)];
    ByteBarrier arrived[2];
  };

  FASTRNN_DEVICE Channel(Shared& shared, const Mailboxes& mailboxes) : shared_(shared) {
    if constexpr (kLink == Link::cluster) {
      if (thread_index() < 2) initialise(shared.arrived[thread_index()]);
      sync_cluster();
    } else if constexpr (kLink == Link::l2) {
      const Index group = (Index{grid_row()} * block_count() + block_index()) / kBlocks;
      flags_ = mailboxes.flags + group * kBlocks * Mailboxes::kFlagStride;
      mail_ = reinterpret_cast<Message*>(mailboxes.messages) + group * 2;
    }
  }

  // A block must not leave while others may still write to it.
  FASTRNN_DEVICE void close() const {
    if constexpr (kLink == Link::cluster) sync_cluster();
  }

  // Pass the address of a part of this to `post`.
  FASTRNN_DEVICE Message& outgoing() const {
    return kLink == Link::l2 ? mail_[posts_ % 2] : own_copy(posts_);
  }

  // If `copies` threads hold the same value, they all call this and divide the peers among them.
  template <class T>
  FASTRNN_DEVICE void post(T* to, T value, int copy = 0, int copies = 1) const {
    if constexpr (kLink == Link::cluster) {
      using Words = Pack<std::uint32_t, sizeof(T) / 4>;
      Words words;
      memcpy(&words, &value, sizeof(T));
      FASTRNN_UNROLL
      for (int first = 0; first < kBlocks; first += copies) {
        if (first + copy < kBlocks)
          store_on_peer(reinterpret_cast<Words*>(to), words, shared_.arrived[posts_ % 2],
                        first + copy);
      }
    } else if (copy == 0) {
      *to = value;
    }
  }

  // Waits until the whole group has posted.
  FASTRNN_DEVICE const Message& collect() {
    const std::uint32_t post = posts_++;
    if constexpr (kLink == Link::cluster) {
      if (thread_index() == 0) expect_bytes(shared_.arrived[post % 2], kPostedBytes);
      await_phase(shared_.arrived[post % 2], post / 2 % 2);
    } else {
      sync_block();
    }
    if constexpr (kLink == Link::l2) {
      await_mail(post);
      if constexpr (!kReadsInPlace) fetch_mail(post);
    }
    return kReadsInPlace ? mail_[post % 2] : own_copy(post);
  }

 private:
  FASTRNN_DEVICE Message& own_copy(std::uint32_t post) const {
    return *reinterpret_cast<Message*>(shared_.copies[kLink == Link::l2 ? 0 : post % 2]);
  }

  FASTRNN_DEVICE void await_mail(std::uint32_t post) const {
    const int thread = thread_index();
    if (thread == 0)
      store_release(flags_ + block_index() % kBlocks * Mailboxes::kFlagStride, post + 1);
    if (thread < kBlocks) await_acquire(flags_ + thread * Mailboxes::kFlagStride, post + 1);
    sync_block();
  }

  FASTRNN_DEVICE void fetch_mail(std::uint32_t post) const {
    constexpr int kChunks = sizeof(Message) / sizeof(Chunk);
    const int thread = thread_index();
    const Chunk* from = reinterpret_cast<const Chunk*>(mail_ + post % 2);
    FASTRNN_UNROLL
    for (int first = 0; first < kChunks; first += kThreads) {
      if (first + thread < kChunks)
        shared_.copies[0][first + thread] = load_from_l2(from + first + thread);
    }
    sync_block();
  }

  Shared& shared_;
  std::uint32_t posts_ = 0;
  std::uint32_t* flags_ = nullptr;
  Message* mail_ = nullptr;
};

}  // namespace fastrnn::cuda
