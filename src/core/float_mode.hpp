// While one of these lives, its thread rounds to nearest and traps nothing. The caller's mode and
// flags come back afterwards.
#pragma once

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace gdn {

class StandardMode {
 public:
  StandardMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  StandardMode(const StandardMode&) = delete;
  StandardMode& operator=(const StandardMode&) = delete;
  ~StandardMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

// A kernel treats denormals as zero: a decaying state passes through them, and many CPUs then slow
// down a hundredfold. The reference keeps them.
#if defined(__x86_64__)

template <unsigned Flags>
class VectorMode {
 public:
  VectorMode() : saved_(_mm_getcsr()) { _mm_setcsr(kMaskTraps | Flags); }
  VectorMode(const VectorMode&) = delete;
  VectorMode& operator=(const VectorMode&) = delete;
  ~VectorMode() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kMaskTraps = 0x1f80;
  unsigned saved_;
};

constexpr unsigned kFlushOutputs = 0x8000, kFlushInputs = 0x40;
using KernelFloatMode = VectorMode<kFlushOutputs | kFlushInputs>;

// MinGW's <cfenv> reaches only the x87 unit, which its mathematical functions use.
struct ReferenceFloatMode : VectorMode<0>, StandardMode {};

#else

struct KernelFloatMode : StandardMode {
  KernelFloatMode() {
#if defined(__aarch64__)
    constexpr std::uint64_t kFlushToZero = 1 << 24;
    asm volatile("msr fpcr, %0" : : "r"(kFlushToZero) : "memory");
#endif
  }
};

using ReferenceFloatMode = StandardMode;

#endif

}  // namespace gdn
