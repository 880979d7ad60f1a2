// The baseline: the compiler's own vectors, on whatever the target has.
#include "cpu/prelude.hpp"

#define GDN_ISA portable

namespace gdn::cpu::portable {

constexpr int kLanes = 4;
constexpr int kChunkTokens = 12;
constexpr int kTileTokens = kChunkTokens;
constexpr int kProductRows = 2;
constexpr int kProductVectors = 4;
constexpr int kMathVectors = 4;
constexpr int kSweepVectors = 4;
constexpr int kDecodeVectors = 4;

using Vec = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));
using Halves = uint16_t __attribute__((vector_size(8)));

GDN_INLINE Vec splat(float x) { return Vec{x, x, x, x}; }
GDN_INLINE Vec splat_quad(const float* x) { return Vec{x[0], x[1], x[2], x[3]}; }
GDN_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
GDN_INLINE Bits widen(Halves x) { return __builtin_convertvector(x, Bits); }
GDN_INLINE Halves narrow(Bits x) { return __builtin_convertvector(x, Halves); }

constexpr uint32_t kExponentShift = (127 - 15) << 23;  // between the two formats' biases
// An fp16 denormal counts in units of 2^-24, as do the low bits of 0.5 + x.
constexpr uint32_t kOneHalf = 0x3f000000;

GDN_INLINE Vec from_f16(Halves x) {
  const Bits bits = widen(x);
  const Bits magnitude = bits & 0x7fff;
  const Bits denormal = Bits(Vec(magnitude | kOneHalf) - 0.5F);
  const Bits normal = (magnitude << 13) + kExponentShift;
  const Bits finite = magnitude < 0x400 ? denormal : normal;
  return Vec((magnitude >= 0x7c00 ? normal + kExponentShift : finite) | (bits & 0x8000) << 16);
}

GDN_INLINE Halves to_f16(Vec x) {
  const Bits magnitude = Bits(x) & 0x7fffffff;
  const Bits denormal = Bits(Vec(magnitude) + 0.5F) - kOneHalf;
  const Bits normal = (magnitude - kExponentShift + 0xfff + (magnitude >> 13 & 1)) >> 13;
  Bits result = Vec(magnitude) < 0x1p-14F ? denormal : normal;
  result = Vec(magnitude) >= 0x1p16F ? Bits{} + 0x7c00 : result;
  result = magnitude > 0x7f800000 ? Bits{} + 0x7e00 : result;
  return narrow(result | (Bits(x) >> 16 & 0x8000));
}

}  // namespace gdn::cpu::portable

#include "cpu/simd/kernels.hpp"
