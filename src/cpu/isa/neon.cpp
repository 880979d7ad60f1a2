#if defined(__aarch64__)

#include <arm_neon.h>

#include "cpu/prelude.hpp"

#define GDN_ISA neon

namespace gdn::cpu::neon {

constexpr int kLanes = 4;
constexpr int kChunkTokens = 12;
constexpr int kTileTokens = 32;
constexpr int kProductRows = 4;
constexpr int kProductVectors = 4;
constexpr int kMathVectors = 4;
constexpr int kSweepVectors = 4;
constexpr int kDecodeVectors = 8;
constexpr bool kMultipliesBlocks = true;

using Vec = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));
using Halves = uint16_t __attribute__((vector_size(8)));

GDN_INLINE Vec splat(float x) { return vdupq_n_f32(x); }
GDN_INLINE Vec splat_quad(const float* x) { return vld1q_f32(x); }
GDN_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
GDN_INLINE Bits widen(Halves x) { return vmovl_u16(x); }
GDN_INLINE Halves narrow(Bits x) { return vmovn_u32(x); }
GDN_INLINE Vec from_f16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
GDN_INLINE Halves to_f16(Vec x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

}  // namespace gdn::cpu::neon

#include "cpu/simd/matrix_kernel.hpp"

#endif
