#include "cpu/snapshots.h"

#include <cstring>

#include "runtime/memory.h"

namespace fastrnn {
namespace {

// Calls `body(ours, theirs, bytes)` for each stretch of two models' weights that have one shape.
// Threads share the rows, where there are enough to repay them.
template <class Body>
void for_each_stretch(const Model& ours, const Model& theirs, Host& host, Body body) {
  const Index element = bytes_of(ours.type);
  const auto work = [&](const Team& team) {
    for (std::size_t i = 0; i < ours.layers.size(); ++i) {
      for (int weight = 0; weight < kMostWeights; ++weight) {
        const Array &a = ours.layers[i].weights[weight], &b = theirs.layers[i].weights[weight];
        if (!a.data) continue;
        const Range rows = team.share(a.shape[0]);
        const Index width = a.strides[0], together = b.strides[0] == width ? rows.size() : 1;
        for (Index row = rows.begin; row < rows.end; row += together) {
          body(static_cast<char*>(a.data) + row * width * element,
               static_cast<const char*>(b.data) + row * b.strides[0] * element,
               together * width * element);
        }
      }
    }
  };
  constexpr double kBytesPerThread = 256 << 10;
  const double shares = ours.network.weight_count() * element / kBytesPerThread;
  if (shares < 2) return work(Team(nullptr, 0, 1, 0, nullptr));
  host.run_long([&](const Interrupted&) {
    run_in_teams(1, std::min<double>(shares, thread_limit()),
                 [&](Worker& worker) { work(worker.team); });
  });
}

}  // namespace

std::shared_ptr<Model> copy_of(const Model& model, bool matrices, Host& host) {
  const auto copy = std::make_shared<Model>(model);
  copy->memory = std::make_shared<Buffer>(
      Arena::allocate([&](Arena& arena) { copy->lay_out(arena, matrices); }));
  for_each_stretch(*copy, model, host, std::memcpy);
  return copy;
}

std::shared_ptr<const Model> take_snapshot(const Model& model, Host& host) {
  return copy_of(model, /*matrices=*/true, host);
}

}  // namespace fastrnn
