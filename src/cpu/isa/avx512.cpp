#if defined(__x86_64__)

#include "cpu/prelude.hpp"

#if defined(GDNKIT_SIMDE)
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#else
#include <immintrin.h>
GDN_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx2,fma,f16c")
#endif

#define GDN_ISA avx512

namespace gdn::cpu::avx512 {

constexpr int kLanes = 16;
constexpr int kChunkTokens = 12;
constexpr int kTileTokens = 32;
constexpr int kProductRows = 6;
constexpr int kProductVectors = 4;
constexpr int kMathVectors = 8;
constexpr int kSweepVectors = 8;
constexpr int kDecodeVectors = 8;
constexpr bool kMultipliesBlocks = false;

using Vec = float __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));
using Halves = uint16_t __attribute__((vector_size(32)));

GDN_INLINE Vec splat(float x) { return _mm512_set1_ps(x); }
GDN_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

#if defined(GDNKIT_SIMDE)
GDN_INLINE Vec splat_quad(const float* x) { return _mm512_broadcast_f32x4(_mm_loadu_ps(x)); }
// SIMDe 0.7 has these conversions only at half the width.
GDN_INLINE Bits widen(Halves x) { return __builtin_convertvector(x, Bits); }
GDN_INLINE Halves narrow(Bits x) { return __builtin_convertvector(x, Halves); }
GDN_INLINE Vec from_f16(Halves x) {
  const auto* parts = reinterpret_cast<const __m128i*>(&x);
  const __m256 wide[] = {_mm256_cvtph_ps(parts[0]), _mm256_cvtph_ps(parts[1])};
  return __builtin_bit_cast(Vec, wide);
}
GDN_INLINE Halves to_f16(Vec x) {
  const auto* parts = reinterpret_cast<const __m256*>(&x);
  const __m128i halves[] = {_mm256_cvtps_ph(parts[0], 0), _mm256_cvtps_ph(parts[1], 0)};
  return __builtin_bit_cast(Halves, halves);
}
#else
// The unmasked forms compile to the same instructions, but draw false warnings from GCC 12.
constexpr __mmask16 kAll = 0xffff;
GDN_INLINE Vec splat_quad(const float* x) {
  return _mm512_maskz_broadcast_f32x4(kAll, _mm_loadu_ps(x));
}
GDN_INLINE Bits widen(Halves x) { return Bits(_mm512_maskz_cvtepu16_epi32(kAll, __m256i(x))); }
GDN_INLINE Halves narrow(Bits x) { return Halves(_mm512_maskz_cvtepi32_epi16(kAll, __m512i(x))); }
GDN_INLINE Vec from_f16(Halves x) { return _mm512_maskz_cvtph_ps(kAll, __m256i(x)); }
GDN_INLINE Halves to_f16(Vec x) {
  return Halves(_mm512_maskz_cvtps_ph(kAll, x, _MM_FROUND_TO_NEAREST_INT));
}
#endif

}  // namespace gdn::cpu::avx512

#include "cpu/simd/matrix_kernel.hpp"

#if !defined(GDNKIT_SIMDE)
GDN_END_TARGET
#endif

#endif
