#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <vector>

namespace fastrnn {
namespace {

constexpr Index kHugePage = 2 << 20;
// Spares may total kMostKept, but give way to new memory until only kAlwaysKept is left. So they
// never raise the peak use of memory by more than that.
constexpr Index kAlwaysKept = 32 << 20, kMostKept = 1 << 30;
constexpr Index kSmallestReclaimable = 16 << 20;

struct Mapping {
  char* data;
  Index bytes;
};

// Few distinct sizes, so that batches of varying length find each other's memory.
Index capacity_for(Index bytes) {
  if (bytes >= kHugePage) return round_up(bytes, kHugePage);
  Index capacity = Buffer::kSmallestMapped;
  while (capacity < bytes) capacity *= 2;
  return capacity;
}

char* map(Index bytes) {
  const Index slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) throw OutOfMemory();
  char* data = static_cast<char*>(mapped);
  if (slack == 0) return data;
  const Index lead = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  if (lead > 0) munmap(data, lead);
  munmap(data + lead + bytes, slack - lead);
#ifdef MADV_HUGEPAGE
  madvise(data + lead, bytes, MADV_HUGEPAGE);
#endif
  return data + lead;
}

// Released mappings, oldest first.
class Spares {
 public:
  static Spares& instance() {
    static Spares* const spares = new Spares;  // Never destroyed: arrays can outlive statics.
    return *spares;
  }

  // The best fit that wastes at most a quarter. Failing that, it makes room and returns no data.
  Mapping take(Index bytes) {
    const std::lock_guard lock(mutex_);
    auto best = kept_.end();
    Index most = bytes + bytes / 4;
    for (auto it = kept_.begin(); it != kept_.end(); ++it) {
      if (it->bytes >= bytes && it->bytes <= most) best = it, most = it->bytes;
    }
    if (best == kept_.end()) {
      shrink_to(std::max(kAlwaysKept, total_ - bytes));
      return {nullptr, bytes};
    }
    const Mapping found = *best;
    kept_.erase(best);
    total_ -= found.bytes;
    return found;
  }

  void keep(Mapping mapping) {
    // The system may take these pages whenever it needs them. Until then they are reused for free.
    if (mapping.bytes >= kSmallestReclaimable) madvise(mapping.data, mapping.bytes, MADV_FREE);
    const std::lock_guard lock(mutex_);
    shrink_to(kMostKept - mapping.bytes);
    kept_.push_back(mapping);
    total_ += mapping.bytes;
  }

 private:
  Spares() {
    kept_.reserve(kMostKept / Buffer::kSmallestMapped);  // So that `keep` cannot throw.
    // A child must not inherit a lock that another thread holds.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  void shrink_to(Index bytes) {
    for (; total_ > bytes; kept_.erase(kept_.begin())) {
      munmap(kept_.front().data, kept_.front().bytes);
      total_ -= kept_.front().bytes;
    }
  }

  std::mutex mutex_;
  std::vector<Mapping> kept_;
  Index total_ = 0;
};

}  // namespace

Buffer::Buffer(Index bytes) : bytes_(bytes) {
  if (bytes < kSmallestMapped) {
    start_ = new char[bytes + kCacheLine];  // Several times faster than an aligned allocation.
    return;
  }
  const Mapping spare = Spares::instance().take(capacity_for(bytes));
  fresh_ = !spare.data;
  start_ = fresh_ ? map(spare.bytes) : spare.data;
  capacity_ = spare.bytes;
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(start_, other.start_);
  std::swap(bytes_, other.bytes_);
  std::swap(capacity_, other.capacity_);
  std::swap(fresh_, other.fresh_);
  return *this;
}

Buffer::~Buffer() {
  if (capacity_ == 0) {
    delete[] start_;
  } else if (capacity_ <= kMostKept) {
    Spares::instance().keep({start_, capacity_});
  } else {
    munmap(start_, capacity_);
  }
}

void Buffer::touch(Index share, Index shares) const {
  const Index unit = capacity_ >= kHugePage ? kHugePage : kPageBytes,
              units = ceil_div(bytes_, unit);
  const Index end = std::min(bytes_, units * (share + 1) / shares * unit);
  for (Index at = units * share / shares * unit; at < end; at += kPageBytes) start_[at] = 0;
}

}  // namespace fastrnn
