#pragma once

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace gdn::cpu {

// While it lives, this thread rounds to nearest, traps nothing and treats denormals as zero: a
// decaying state passes through them, and many CPUs then slow down a hundredfold.
// The caller's mode and flags come back afterwards.
class KernelFloatMode {
 public:
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

#if defined(__x86_64__)
  KernelFloatMode() : saved_(_mm_getcsr()) {
    _mm_setcsr(kMaskTraps | kFlushOutputs | kFlushInputs);
  }
  ~KernelFloatMode() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kMaskTraps = 0x1f80, kFlushOutputs = 0x8000, kFlushInputs = 0x40;
  unsigned saved_;
#else
  KernelFloatMode() {
    std::feholdexcept(&saved_);
    std::fesetround(FE_TONEAREST);
#if defined(__aarch64__)
    constexpr std::uint64_t kFlushToZero = 1 << 24;
    asm volatile("msr fpcr, %0" : : "r"(kFlushToZero) : "memory");
#endif
  }
  ~KernelFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace gdn::cpu
