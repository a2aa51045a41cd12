// The processor controls that have no portable spelling.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#error "fastrnn supports x86-64 and 64-bit Arm"
#endif

namespace fastrnn {

inline void spin_pause() {
#ifdef __x86_64__
  _mm_pause();
#else
  asm volatile("yield");
#endif
}

// While it lives, this thread rounds to nearest and treats subnormal numbers as zero. Decaying
// gradients pass through them, and some processors take a hundred cycles over each.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(mode()) { set_mode(kFlushing); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { set_mode(saved_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kFlushing = 0x9fc0;  // MXCSR: FTZ, DAZ, exceptions masked.
  static std::uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr std::uint64_t kFlushing = 1 << 24;  // FPCR: FZ.
  static std::uint64_t mode() {
    std::uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

  std::uint64_t saved_;
};

}  // namespace fastrnn
