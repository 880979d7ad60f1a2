// The CPU's entries in the kernel registry.
#include "cpu/features.hpp"
#include "cpu/registration.hpp"

namespace gdn::cpu {

#if defined(__x86_64__)
const Backend kAvx512 = {GDN_DEVICE_CPU, why_no_avx512};
#endif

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

constexpr Kernel chunked(const char* name, const Backend& backend, const CpuCode& code,
                         const BackwardCode& backward) {
  return {.name = name,
          .algorithm = Algorithm::kChunked,
          .backend = &backend,
          .operations = kRun | kVerify | kBackward,
          .cpu_code = &code,
          .why_unsupported = why_not_chunked,
          .faster_from = chunked_from,
          .backward = &backward};
}

constexpr Kernel recurrent(const char* name, const Backend& backend, const CpuCode& code) {
  return {name, Algorithm::kRecurrent, &backend,
          kRun | kVerify | kCommit | kConvolve | kNormalize | kCopyStates, &code};
}

#if defined(__x86_64__)
[[maybe_unused]] constexpr Backend kAmxTiles = {
    .device = GDN_DEVICE_CPU, .why_unavailable = why_no_amx, .base = &kAvx512};
[[maybe_unused]] constexpr Backend kAvx512Pairs = {.device = GDN_DEVICE_CPU,
                                                   .why_unavailable = why_no_avx512_bf16,
                                                   .base = &kAvx512,
                                                   .why_slow = why_avx512_bf16_is_slow};
[[maybe_unused]] constexpr Backend kAvx2 = {GDN_DEVICE_CPU, why_no_avx2};
#elif defined(__aarch64__)
constexpr Backend kNeon = {GDN_DEVICE_CPU, always_available};
constexpr Backend kNeonBlocks = {
    .device = GDN_DEVICE_CPU, .why_unavailable = why_no_neon_bf16, .base = &kNeon};
#endif
constexpr Backend kPortable = {GDN_DEVICE_CPU, always_available};

constexpr Kernel kKernels[] = {
#if defined(__x86_64__)
#if !defined(GDN_WITHOUT_AVX512)
    on_matrix_unit("amx-chunked", kAmxTiles, kOnUnit<avx512::kMatrix, kAmx>),
    on_matrix_unit("avx512-bf16-chunked", kAvx512Pairs, kOnUnit<avx512::kMatrix, kAvx512Bf16>),
    chunked("avx512-chunked", kAvx512, avx512::kChunked, avx512::kChunkedBackward),
    recurrent("avx512-recurrent", kAvx512, avx512::kRecurrent),
#endif
#if !defined(GDN_WITHOUT_AVX2)
    chunked("avx2-chunked", kAvx2, avx2::kChunked, avx2::kChunkedBackward),
    recurrent("avx2-recurrent", kAvx2, avx2::kRecurrent),
#endif
#elif defined(__aarch64__)
    on_matrix_unit("neon-bf16-chunked", kNeonBlocks, kOnUnit<neon::kMatrix, kNeonBf16>),
    chunked("neon-chunked", kNeon, neon::kChunked, neon::kChunkedBackward),
    recurrent("neon-recurrent", kNeon, neon::kRecurrent),
#endif
    chunked("portable-chunked", kPortable, portable::kChunked, portable::kChunkedBackward),
    recurrent("portable-recurrent", kPortable, portable::kRecurrent),
};

}  // namespace
}  // namespace gdn::cpu

std::span<const gdn::Kernel> gdn::cpu_kernels() { return cpu::kKernels; }
