#if defined(__x86_64__)

#include <immintrin.h>

#include "cpu/prelude.hpp"

GDN_BEGIN_TARGET("avx2,fma,f16c")

#define GDN_ISA avx2

namespace gdn::cpu::avx2 {

constexpr int kLanes = 8;
constexpr int kChunkTokens = 12;
constexpr int kTileTokens = kChunkTokens;
constexpr int kProductRows = 6;
constexpr int kProductVectors = 2;
constexpr int kMathVectors = 4;
constexpr int kSweepVectors = 4;
constexpr int kDecodeVectors = 8;

using Vec = float __attribute__((vector_size(32)));
using Bits = uint32_t __attribute__((vector_size(32)));
using Halves = uint16_t __attribute__((vector_size(16)));

GDN_INLINE Vec splat(float x) { return _mm256_set1_ps(x); }
GDN_INLINE Vec splat_quad(const float* x) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(x));
}
GDN_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
GDN_INLINE Bits widen(Halves x) { return Bits(_mm256_cvtepu16_epi32(__m128i(x))); }
GDN_INLINE Halves narrow(Bits x) {
  const auto words = __m256i(x);
  return Halves(
      _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}
GDN_INLINE Vec from_f16(Halves x) { return _mm256_cvtph_ps(__m128i(x)); }
GDN_INLINE Halves to_f16(Vec x) { return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

}  // namespace gdn::cpu::avx2

#include "cpu/simd/kernels.hpp"

GDN_END_TARGET

#endif
