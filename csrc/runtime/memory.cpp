#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace fastrnn {
namespace {

constexpr Index kHugePage = 2 << 20;

// Spares beyond the newest kFirmlyKept are only borrowed: the system takes their pages whenever it
// needs them, and they give way to any request that they do not fit.
constexpr Index kFirmlyKept = 32 << 20, kMostKept = 1 << 30;

struct Mapping {
  char* data;
  Index bytes;
  bool borrowed = false;
};

// Eight sizes to a doubling, so that batches of varying length find each other's memory.
Index capacity_for(Index bytes) {
  Index step = Buffer::kSmallestMapped / 4;  // A whole number of pages on any system.
  while (step * 16 <= bytes && step < kHugePage) step *= 2;
  return round_up(bytes, step);
}

// Returns null on failure. Whole huge pages are used where they fit.
char* map(Index bytes) {
  const Index slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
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

// Borrowed pages still count against a limit on address space.
bool may_borrow() {
  rlimit limit;
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

// Released mappings, oldest first.
class Spares {
 public:
  static Spares& instance() {
    static Spares* const spares = new Spares;  // Never destroyed: arrays can outlive statics.
    return *spares;
  }

  // The best fit of at most `most` bytes. Failing that, it makes room and returns no data.
  Mapping take(Index bytes, Index most) {
    const std::lock_guard lock(mutex_);
    auto best = kept_.end();
    for (auto it = kept_.begin(); it != kept_.end(); ++it) {
      if (it->bytes >= bytes && it->bytes <= most) best = it, most = it->bytes;
    }
    if (best == kept_.end()) {
      shrink_to(std::max(kFirmlyKept, total_ - bytes));
      return {nullptr, bytes};
    }
    const Mapping found = *best;
    kept_.erase(best);
    forget(found);
    return found;
  }

  void keep(Mapping mapping) {
    const std::lock_guard lock(mutex_);
    kept_.push_back(mapping);
    total_ += mapping.bytes;
    firm_ += mapping.bytes;
    if (firm_ > kFirmlyKept) shrink_to(may_borrow() ? kMostKept : kFirmlyKept);
    shrink_to(kMostKept);
    for (auto it = kept_.begin(); firm_ > kFirmlyKept; ++it) {
      if (it->borrowed) continue;
      madvise(it->data, it->bytes, MADV_FREE);
      it->borrowed = true;
      firm_ -= it->bytes;
    }
  }

  void release_all() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
  }

 private:
  Spares() {
    kept_.reserve(kMostKept / Buffer::kSmallestMapped + 1);  // So that `keep` cannot throw.
    // A child must not inherit a lock that another thread holds.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  void forget(const Mapping& mapping) {
    total_ -= mapping.bytes;
    if (!mapping.borrowed) firm_ -= mapping.bytes;
  }

  void shrink_to(Index bytes) {
    for (; total_ > bytes; kept_.erase(kept_.begin())) {
      munmap(kept_.front().data, kept_.front().bytes);
      forget(kept_.front());
    }
  }

  std::mutex mutex_;
  std::vector<Mapping> kept_;
  Index total_ = 0, firm_ = 0;
};

}  // namespace

Buffer::Buffer(Index bytes, Lifetime lifetime) : bytes_(bytes) {
  if (bytes < kSmallestMapped) {
    start_ = new char[bytes + kCacheLine];  // Several times faster than an aligned allocation.
    fence_off(data() + bytes, start_ + kCacheLine - data());
    return;
  }
  // The two passes' workspaces then share one spare, where each would evict the other's.
  const Index least = capacity_for(bytes);
  const Mapping spare =
      Spares::instance().take(least, lifetime == Lifetime::call ? 8 * least : least + least / 4);
  capacity_ = spare.bytes;
  fresh_ = !spare.data;
  start_ = fresh_ ? map(capacity_) : spare.data;
  if (start_) return;
  Spares::instance().release_all();
  start_ = map(capacity_);
  if (!start_) throw OutOfMemory();
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(start_, other.start_);
  std::swap(bytes_, other.bytes_);
  std::swap(capacity_, other.capacity_);
  std::swap(fresh_, other.fresh_);
  return *this;
}

Buffer::~Buffer() {
  lift_fences(start_, capacity_);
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
