#include "cpu/snapshots.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "cpu/job.h"

namespace fastrnn {
namespace {

using Layers = std::vector<GivenLayer>;

// Calls `body(ours, theirs, bytes)` for each stretch of a contiguous model's weights, and of others
// that have the same shapes and order. Threads share the rows, or the columns.
template <class Body>
void for_each_stretch(const Model& ours, const Layers& theirs, Host& host, Body body) {
  constexpr double kBytesPerThread = 256 << 10;
  const double bytes = ours.network.weight_count() * bytes_of(ours.type);
  run_in_shares(bytes / kBytesPerThread, host, [&](Worker& worker) {
    for (std::size_t i = 0; i < theirs.size(); ++i) {
      for (int weight = 0; weight < kMostWeights; ++weight) {
        const Array &a = ours.layers[i].weights[weight], &b = theirs[i].weights[weight];
        if (!a.data) continue;
        const int axis = a.is_column_major(), element = bytes_of(a.type);
        const Range rows = worker.team.share(a.shape[axis]);
        const Index width = a.strides[axis], together = b.strides[axis] == width ? rows.size() : 1;
        for (Index row = rows.begin; row < rows.end; row += together) {
          body(static_cast<char*>(a.data) + row * width * element,
               static_cast<const char*>(b.data) + row * b.strides[axis] * element,
               together * width * element);
        }
      }
    }
  });
}

bool has_weights_of(const Model& snapshot, const Model& model, Host& host) {
  const auto form = [](const Array& array) {
    return std::tuple(array.shape, array.type, array.is_column_major());
  };
  const auto alike = [&](const GivenLayer& a, const GivenLayer& b) {
    return a.kind == b.kind && a.reverse == b.reverse && a.place == b.place &&
           std::ranges::equal(a.weights, b.weights, {}, form, form);
  };
  if (snapshot.type != model.type || !std::ranges::equal(snapshot.layers, model.layers, alike))
    return false;
  std::atomic<bool> equal = true;
  for_each_stretch(snapshot, model.layers, host, [&](const char* a, const char* b, Index bytes) {
    if (equal && std::memcmp(a, b, bytes) != 0) equal = false;
  });
  return equal;
}

// The first and last value of each array: enough to tell nearly all models apart at once.
std::uint64_t fingerprint_of(const Model& model) {
  std::uint64_t hash = 0;
  for (const GivenLayer& layer : model.layers) {
    for (const Array& array : layer.weights) {
      Index last = 0;
      for (int axis = 0; axis < array.shape.rank(); ++axis)
        last += (array.shape[axis] - 1) * array.strides[axis];
      for (const Index element : {Index{0}, last}) {
        std::uint32_t word = 0;
        const int bytes = bytes_of(array.type);
        if (array)
          std::memcpy(&word, static_cast<char*>(array.data) + element * bytes, std::min(bytes, 4));
        hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
      }
    }
  }
  return hash;
}

// The snapshots that are in use, by their fingerprints.
class Registry {
 public:
  // Older ones with the same fingerprint are forgotten, which bounds the comparisons.
  using Newest = std::array<std::weak_ptr<const Model>, 8>;

  Newest find(std::uint64_t fingerprint) {
    const std::lock_guard lock(mutex_);
    const auto found = snapshots_.find(fingerprint);
    return found == snapshots_.end() ? Newest() : found->second;
  }

  void add(std::uint64_t fingerprint, const std::shared_ptr<const Model>& snapshot) {
    const std::lock_guard lock(mutex_);
    if (snapshots_.size() >= sweep_at_) {
      std::erase_if(snapshots_,
                    [](const auto& entry) { return std::ranges::all_of(entry.second, is_gone); });
      sweep_at_ = 2 * snapshots_.size() + 16;
    }
    Newest& newest = snapshots_[fingerprint];
    const auto freed = std::find_if(newest.begin(), newest.end() - 1, is_gone);
    std::move_backward(newest.begin(), freed, freed + 1);
    newest[0] = snapshot;
  }

 private:
  static bool is_gone(const std::weak_ptr<const Model>& snapshot) { return snapshot.expired(); }

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Newest> snapshots_;
  std::size_t sweep_at_ = 0;
};

}  // namespace

std::shared_ptr<Model> copy_of(Model model, bool matrices, Host& host) {
  const Layers given = model.layers;
  const auto copy = std::make_shared<Model>(std::move(model));
  copy->memory = std::make_shared<Buffer>(
      Arena::allocate([&](Arena& arena) { copy->lay_out(arena, matrices); }));
  for_each_stretch(*copy, given, host, std::memcpy);
  return copy;
}

std::shared_ptr<const Model> take_snapshot(Model model, Host& host) {
  // So few weights take no more room than the rest of a tape, and are copied faster than found.
  constexpr double kFewBytes = 16 << 10;
  if (model.network.weight_count() * bytes_of(model.type) < kFewBytes)
    return copy_of(std::move(model), /*matrices=*/true, host);
  static Registry& registry = *new Registry;  // Never destroyed: threads can outlive statics.
  const std::uint64_t fingerprint = fingerprint_of(model);
  for (const std::weak_ptr<const Model>& candidate : registry.find(fingerprint)) {
    std::shared_ptr<const Model> snapshot = candidate.lock();
    if (snapshot && has_weights_of(*snapshot, model, host)) return snapshot;
  }
  std::shared_ptr<const Model> snapshot = copy_of(std::move(model), /*matrices=*/true, host);
  registry.add(fingerprint, snapshot);
  return snapshot;
}

}  // namespace fastrnn
