// The CPU's entries in the kernel registry.
#include "cpu/backends.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace gdn::cpu {
namespace {

const char* always_available() { return nullptr; }

const char* supports_every_plan(const Options& /*options*/) { return nullptr; }

const char* why_not_chunked(const Options& options) {
  return options.precision == GDN_PRECISION_REPRODUCIBLE
             ? "precision=reproducible needs token-by-token arithmetic"
             : nullptr;
}

#define GDN_BACKEND(isa, why_unavailable)                                                   \
  Backend {                                                                                 \
    GDN_DEVICE_CPU, why_unavailable, isa::chunked_from, isa::scratch_bytes, isa::run_share, \
        nullptr                                                                             \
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

constexpr Backend kAvx512 = GDN_BACKEND(avx512, why_no_avx512);
constexpr Backend kAvx2 = GDN_BACKEND(avx2, why_no_avx2);
#elif defined(__aarch64__)
constexpr Backend kNeon = GDN_BACKEND(neon, always_available);
#endif
constexpr Backend kPortable = GDN_BACKEND(portable, always_available);

constexpr Kernel kKernels[] = {
#if defined(__x86_64__)
    {"avx512-chunked", Algorithm::kChunked, &kAvx512, why_not_chunked},
    {"avx512-recurrent", Algorithm::kRecurrent, &kAvx512, supports_every_plan},
    {"avx2-chunked", Algorithm::kChunked, &kAvx2, why_not_chunked},
    {"avx2-recurrent", Algorithm::kRecurrent, &kAvx2, supports_every_plan},
#elif defined(__aarch64__)
    {"neon-chunked", Algorithm::kChunked, &kNeon, why_not_chunked},
    {"neon-recurrent", Algorithm::kRecurrent, &kNeon, supports_every_plan},
#endif
    {"portable-chunked", Algorithm::kChunked, &kPortable, why_not_chunked},
    {"portable-recurrent", Algorithm::kRecurrent, &kPortable, supports_every_plan},
};

}  // namespace
}  // namespace gdn::cpu

std::span<const gdn::Kernel> gdn::cpu_kernels() { return cpu::kKernels; }
