// The CPU's entries in the kernel registry.
#include "cpu/backends.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace gdn::cpu {
namespace {

const char* always_available() { return nullptr; }

const char* why_not_chunked(const Options& options) {
  return options.precision == GDN_PRECISION_REPRODUCIBLE
             ? "precision=reproducible needs token-by-token arithmetic"
             : nullptr;
}

// The chunked algorithm works on key-major states, so the other layout first has to earn two
// transpositions.
int64_t chunked_from(const Options& options, const GpuTuning& /*tuning*/) {
  return options.state_layout == GDN_STATE_LAYOUT_KV ? 2 : 8;
}

constexpr Kernel chunked(const char* name, const Backend& backend, const CpuCode& code) {
  return {name,  Algorithm::kChunked, &backend,    kRun | kVerify,
          &code, why_not_chunked,     chunked_from};
}

constexpr Kernel recurrent(const char* name, const Backend& backend, const CpuCode& code) {
  return {name, Algorithm::kRecurrent, &backend,
          kRun | kVerify | kCommit | kConvolve | kNormalize | kCopyStates, &code};
}

#if defined(__x86_64__)
// Asked once, since a hypervisor traps the instruction.
bool has_f16c() {
  static const bool has = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  }();
  return has;
}

const char* why_no_avx2() {
  __builtin_cpu_init();
  const bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  return has ? nullptr : "this CPU lacks AVX2, FMA or F16C";
}

const char* why_no_avx512() {
#if defined(GDNKIT_SIMDE)
  return why_no_avx2();
#else
  const bool has = why_no_avx2() == nullptr && __builtin_cpu_supports("avx512f") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has ? nullptr : "this CPU lacks AVX-512 F, DQ or VL";
#endif
}

constexpr Backend kAvx512 = {GDN_DEVICE_CPU, why_no_avx512};
constexpr Backend kAvx2 = {GDN_DEVICE_CPU, why_no_avx2};
#elif defined(__aarch64__)
constexpr Backend kNeon = {GDN_DEVICE_CPU, always_available};
#endif
constexpr Backend kPortable = {GDN_DEVICE_CPU, always_available};

constexpr Kernel kKernels[] = {
#if defined(__x86_64__)
    chunked("avx512-chunked", kAvx512, avx512::kChunked),
    recurrent("avx512-recurrent", kAvx512, avx512::kRecurrent),
    chunked("avx2-chunked", kAvx2, avx2::kChunked),
    recurrent("avx2-recurrent", kAvx2, avx2::kRecurrent),
#elif defined(__aarch64__)
    chunked("neon-chunked", kNeon, neon::kChunked),
    recurrent("neon-recurrent", kNeon, neon::kRecurrent),
#endif
    chunked("portable-chunked", kPortable, portable::kChunked),
    recurrent("portable-recurrent", kPortable, portable::kRecurrent),
};

}  // namespace
}  // namespace gdn::cpu

std::span<const gdn::Kernel> gdn::cpu_kernels() { return cpu::kKernels; }
