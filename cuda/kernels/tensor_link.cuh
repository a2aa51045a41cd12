// How a tile's operands reach the tensor cores of a group's blocks.
//
// A message is a series of loads. Each gives every lane of a warp one quad: four quads of each of the
// eight sequences, side by side.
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
  static FASTRNN_DEVICE void end_round() {}
  FASTRNN_DEVICE void expect(Turn, int) {}

  // `kCopies` threads hold the quad.
  template <int kCopies>
  FASTRNN_DEVICE void send(Shared& inbox, Turn turn, int position, Quad quad, int copy) const {
    inbox.template send<kCopies>(turn.post, inbox.message(turn.post).quads + position, quad, copy);
  }

  // Calls `use(load, quad)` with the quad at `first` and those of the following loads. It calls
  // `after_waiting` as soon as there is nothing more to wait for.
  template <class Use, class AfterWaiting>
  FASTRNN_DEVICE void receive(Shared& inbox, Turn turn, Turn, int first, Use use, AfterWaiting after_waiting) {
    const Message& message = inbox.collect(turn.post);
    after_waiting();
    FASTRNN_UNROLL
    for (int load = 0; load < kLoads; ++load) use(load, Quad{message.quads[first + load * kWarp]});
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
        first_mailbox_((grid_row() * block_count() + block_index()) / kBlocks * tiles) {}

  static FASTRNN_DEVICE void open(Shared&) {}
  static FASTRNN_DEVICE void sync_peers() {}

  // After every tile has posted. With one tile, the wait passes while its message is on the way.
  static FASTRNN_DEVICE void end_round() { fence_device(); }

  // Before the first turn of a group.
  FASTRNN_DEVICE void expect(Turn turn, int first) {
    mailbox(turn).request(turn.post, first, requested_);
  }

  template <int kCopies>
  FASTRNN_DEVICE void send(Shared&, Turn turn, int position, Quad quad, int copy) const {
    if (kCopies == 1 || copy == 0) mailbox(turn).send(turn.post, position, quad);
  }

  template <class Use, class AfterWaiting>
  FASTRNN_DEVICE void receive(Shared&, Turn turn, Turn next, int first, Use use, AfterWaiting after_waiting) {
    FASTRNN_UNROLL
    for (int load = 0; load < kLoads; load += kLoadsInFlight) {
      mailbox(turn).await(turn.post, first + load * kWarp, requested_);
      Quad arrived[kLoadsInFlight];
      FASTRNN_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) arrived[i] = requested_[i];
      if (load + kLoadsInFlight < kLoads) {
        expect(turn, first + (load + kLoadsInFlight) * kWarp);
      } else {
        after_waiting();
      }
      FASTRNN_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) use(load + i, arrived[i]);
    }
    expect(next, first);
  }

 private:
  FASTRNN_DEVICE Mailbox<kAllLoads * kWarp> mailbox(Turn turn) const {
    return {mailboxes_, first_mailbox_ + turn.tile};
  }

  Quad* mailboxes_;
  unsigned first_mailbox_;
  Quad requested_[kLoadsInFlight];
};

}  // namespace fastrnn::cuda
