// How a tile's operands reach the tensor cores of a group's blocks.
//
// A message is a series of loads. Each gives every lane of a warp one quad: four quads of each of
// the eight sequences, side by side.
#pragma once

#include "kernels/links.cuh"

namespace fastrnn::cuda {

constexpr int kLoadQuads = kWarp / kTileSequences;  // Of one sequence.

// A tile's step, as its place in the series of posts.
struct Turn {
  int tile;
  unsigned post;
};

// A warp writes the words of one sequence, and reads `kLoads` loads of the message's `kAllLoads`.
template <Link kLink, int kBlocks, int kAllLoads, int kLoads, int kLoadsInFlight>
class TensorLink {
  struct Message {
    Quad quads[kAllLoads * kWarp];
  };

 public:
  using Shared = Inbox<kLink, Message, kBlocks>;

  FASTRNN_DEVICE TensorLink(Quad*, int) {}

  static FASTRNN_DEVICE void open(Shared& inbox) { inbox.open(); }
  static FASTRNN_DEVICE void sync_peers() { Shared::sync_peers(); }
  FASTRNN_DEVICE void start_round(Turn, int, bool) {}

  // `kCopies` threads hold the quad.
  template <int kCopies>
  FASTRNN_DEVICE void send(Shared& inbox, Turn turn, int position, Quad quad, int copy) const {
    inbox.template send<kCopies>(turn.post, inbox.message(turn.post).quads + position, quad, copy);
  }

  // Gives `user.add(load, quad)` the quad at `first` and those of the following loads. It calls
  // `prefetch` where loads from global memory will delay nothing.
  template <class User, class Prefetch>
  FASTRNN_DEVICE void receive(Shared& inbox, Turn turn, Turn, int first, User& user,
                              Prefetch prefetch) {
    prefetch();
    const Message& message = inbox.collect(turn.post);
    FASTRNN_UNROLL
    for (int load = 0; load < kLoads; ++load)
      user.add(load, Quad{message.quads[first + load * kWarp]});
  }
};

// Words go from the L2 cache straight to the registers. The next loads are requested before the
// last are used, and so a turn's first ones during the turn before.
template <int kBlocks, int kAllLoads, int kLoads, int kLoadsInFlight>
class TensorLink<Link::l2, kBlocks, kAllLoads, kLoads, kLoadsInFlight> {
  static_assert(kLoads % kLoadsInFlight == 0);

 public:
  struct alignas(kQuadBytes) Shared {};

  FASTRNN_DEVICE TensorLink(Quad* mailboxes, int tiles)
      : mailboxes_(mailboxes),
        first_mailbox_((grid_row() * block_count() + block_index()) / kBlocks * tiles),
        has_several_tiles_(tiles > 1) {}

  static FASTRNN_DEVICE void open(Shared&) {}
  static FASTRNN_DEVICE void sync_peers() {}

  // After every tile has posted. With one tile, the fence passes while its message is on the way,
  // and only then is that worth asking for.
  FASTRNN_DEVICE void start_round(Turn turn, int first, bool is_groups_first) {
    fence_device();
    if (is_groups_first || !has_several_tiles_) request(turn, first);
  }

  template <int kCopies>
  FASTRNN_DEVICE void send(Shared&, Turn turn, int position, Quad quad, int copy) const {
    if (kCopies == 1 || copy == 0) mailbox(turn).send(turn.post, position, quad);
  }

  // Each request is made before the branch that checks the previous one. After it, the assembler
  // would put the loads off until just before their use. Other loads come after the last poll,
  // which would wait for them too.
  template <class User, class Prefetch>
  FASTRNN_DEVICE void receive(Shared&, Turn turn, Turn next, int first, User& user,
                              Prefetch prefetch) {
    FASTRNN_UNROLL
    for (int load = 0; load < kLoads; load += kLoadsInFlight) {
      const bool is_last = load + kLoadsInFlight == kLoads;
      Quad quads[kLoadsInFlight];
      FASTRNN_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) quads[i] = requested_[i];
      const auto request_more = [&] {
        if (!is_last) return request(turn, first + (load + kLoadsInFlight) * kWarp);
        if (has_several_tiles_) request(next, first);
      };
      bool is_incomplete = Box::lacks_words(quads);
      request_more();
      for (; is_incomplete; is_incomplete = Box::lacks_words(quads)) {
        mailbox(turn).request(turn.post, first + load * kWarp, quads);
        if (!is_last) request_more();
        if (load > 0) user.settle();
      }
      if (is_last) prefetch();
      FASTRNN_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) user.add(load + i, quads[i]);
    }
  }

 private:
  using Box = Mailbox<kAllLoads * kWarp>;

  FASTRNN_DEVICE Box mailbox(Turn turn) const { return {mailboxes_, first_mailbox_ + turn.tile}; }

  FASTRNN_DEVICE void request(Turn turn, int first) {
    mailbox(turn).request(turn.post, first, requested_);
  }

  Quad* mailboxes_;
  unsigned first_mailbox_;
  bool has_several_tiles_;
  Quad requested_[kLoadsInFlight];
};

}  // namespace fastrnn::cuda
