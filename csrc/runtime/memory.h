// Memory for workspaces, tapes and large results.
//
// Touching a fresh page costs as much as thousands of multiply-adds. So large buffers ask for huge
// pages, and released ones are kept for the next call, up to a fixed total.
#pragma once

#include <cstdint>
#include <new>
#include <utility>

#include "core/views.h"
#include "runtime/isa.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace fastrnn {

// AddressSanitizer sees only malloc's blocks, and the fences that it is told of.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kSanitized = true;
inline void fence_off(const char* start, Index bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }
inline void lift_fences(char* start, Index bytes) { ASAN_UNPOISON_MEMORY_REGION(start, bytes); }
#else
constexpr bool kSanitized = false;
inline void fence_off(const char*, Index) {}
inline void lift_fences(char*, Index) {}
#endif

struct OutOfMemory : std::bad_alloc {
  const char* what() const noexcept override {
    return "not enough memory for this call; pass fewer sequences or steps at once, or skip "
           "results with save=False or sequences=False";
  }
};

enum class Lifetime { call, long_term };

// Uninitialised bytes that start on a cache line.
class Buffer {
 public:
  // Smaller requests are left to malloc, which recycles them well.
  static constexpr Index kSmallestMapped = kSanitized ? 16 << 20 : 64 << 10;

  Buffer() = default;
  // Throws std::bad_alloc. One that lasts only for a call may take far more than it needs.
  explicit Buffer(Index bytes, Lifetime lifetime = Lifetime::long_term);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  char* data() const { return start_ + -reinterpret_cast<std::uintptr_t>(start_) % kCacheLine; }

  Index size() const { return bytes_; }
  bool is_fresh() const { return fresh_; }  // Whether its pages are new to the process.

  // Faults in one share of a fresh buffer. Left to chance, threads that write
  // side by side fault on the same huge page, and each of them clears it.
  void touch(Index share, Index shares) const;

 private:
  char* start_ = nullptr;
  Index bytes_ = 0, capacity_ = 0;
  bool fresh_ = false;
};

// The product of two sizes. Throws std::bad_alloc if no memory could hold it.
inline Index checked_size(Index a, Index b) {
  Index product;
  if (__builtin_mul_overflow(a, b, &product) || product > Index{1} << 48) throw OutOfMemory();
  return product;
}

// Deals out consecutive pieces of a buffer. Without a buffer it only adds up their sizes.
class Arena {
 public:
  explicit Arena(char* base = nullptr) : base_(base) {}

  template <class T>
  T* take(Index count) {
    if (kSanitized && count > 0 && used_ > 0) {
      used_ += 2 * kCacheLine;  // The first stays open, since rows are read in whole vectors.
      if (base_) fence_off(base_ + used_ - kCacheLine, kCacheLine);
    }
    const Index offset = used_;
    used_ += round_up(checked_size(count, sizeof(T)), kCacheLine);
    return base_ ? reinterpret_cast<T*>(base_ + offset) : nullptr;
  }

  template <class T>
  Matrix<T> take_matrix(Index rows, Index stride) {
    return {take<T>(checked_size(rows, stride)), stride};
  }

  // Runs `lay_out` twice: to measure its pieces, then to place them in the memory that
  // `allocate(bytes)` returns.
  template <class Allocate, class LayOut>
  static void place(const Allocate& allocate, LayOut lay_out) {
    Arena measuring;
    lay_out(measuring);
    Arena placing(allocate(measuring.used_));
    lay_out(placing);
  }

  // The same, in a new buffer.
  template <class LayOut>
  static Buffer allocate(LayOut lay_out, Lifetime lifetime = Lifetime::long_term) {
    Buffer buffer;
    place([&](Index bytes) { return (buffer = Buffer(bytes, lifetime)).data(); }, lay_out);
    return buffer;
  }

 private:
  char* base_;
  Index used_ = 0;
};

}  // namespace fastrnn
