#include "cpu/features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace gdn::cpu {

#if defined(__x86_64__)
namespace {

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// Asked once, since a hypervisor traps the instruction.
template <unsigned Number>
const Leaf& cpuid() {
  static const Leaf leaf = [] {
    Leaf found;
    __get_cpuid_count(Number, 0, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
  }();
  return leaf;
}

const char* ask_for_tiles() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return nullptr;
  return "Linux refused AMX: it needs version 5.16, and signal stacks with room for the tiles";
#else
  return "AMX is used on Linux only";
#endif
}

}  // namespace

const char* why_no_avx2() {
  __builtin_cpu_init();
  const bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                   (cpuid<1>().ecx & bit_F16C) != 0;
  return has ? nullptr : "this CPU lacks AVX2, FMA or F16C";
}

#if defined(GDNKIT_SIMDE)
const char* why_no_avx512() { return why_no_avx2(); }
const char* why_no_avx512_bf16() { return why_no_avx2(); }
#else
const char* why_no_avx512() {
  const bool has = why_no_avx2() == nullptr && __builtin_cpu_supports("avx512f") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has ? nullptr : "this CPU lacks AVX-512 F, DQ or VL";
}

const char* why_no_avx512_bf16() {
  const bool has = why_no_avx512() == nullptr && __builtin_cpu_supports("avx512bf16");
  return has ? nullptr : "this CPU lacks AVX512-BF16";
}
#endif

const char* why_avx512_bf16_is_slow() {
  return cpuid<0>().ebx == signature_INTEL_ebx
             ? "AMX is unavailable, and Intel's AVX512-BF16 is slower than fp32"
             : nullptr;
}

const char* why_no_amx() {
  constexpr unsigned kTilesAndBf16 = 1U << 24 | 1U << 22;
  if (why_no_avx512() != nullptr || (cpuid<7>().edx & kTilesAndBf16) != kTilesAndBf16) {
    return "this CPU lacks AMX-BF16";
  }
  static const char* const refusal = ask_for_tiles();
  return refusal;
}

#elif defined(__aarch64__)

const char* why_no_neon_bf16() {
#if defined(__linux__)
  constexpr unsigned long kBf16 = 1UL << 14;  // HWCAP2_BF16
  return (getauxval(AT_HWCAP2) & kBf16) != 0 ? nullptr : "this CPU lacks Arm's BF16 extension";
#else
  return "Arm's BF16 extension is used on Linux only";
#endif
}

#endif

}  // namespace gdn::cpu
