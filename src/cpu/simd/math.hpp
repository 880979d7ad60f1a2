// Elementwise functions. A lane's result depends on that lane alone, and NaN stays NaN.
#pragma once

#include "cpu/simd/vector.hpp"

namespace gdn::cpu::GDN_ISA {

GDN_INLINE Vec at_least(Vec x, float bound) { return splat(bound) > x ? splat(bound) : x; }
GDN_INLINE Vec at_most(Vec x, float bound) { return splat(bound) < x ? splat(bound) : x; }

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Near 0, where a decay's error compounds, the only
// rounding that counts is the last one.
GDN_INLINE Vec exp(Vec x) {
  constexpr float kLog2E = 1.442695041F;
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  // Adding this leaves n plus the exponent's bias in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;

  x = at_most(at_least(x, -88.0F), 89.0F);  // 2^n is 0 at one end and infinity at the other
  const Vec rounded = fma(x, splat(kLog2E), splat(kRounder));
  const Vec n = rounded - kRounder;
  const Vec r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  Vec series = fma(splat(1.0F / 720), r, splat(1.0F / 120));
  series = fma(series, r, splat(1.0F / 24));
  series = fma(series, r, splat(1.0F / 6));
  series = fma(series, r, splat(0.5F));
  series = fma(series, r, splat(1));
  series = fma(series, r, splat(1));
  return series * Vec(Bits(rounded) << 23);
}

// numerator * sigmoid(x)
GDN_INLINE Vec times_sigmoid(Vec numerator, Vec x) { return numerator / (1.0F + exp(-x)); }

// max(x, 0) + log(1 + y) with y = exp(-|x|), and log(1 + y) = 2 atanh(s) with s = y / (2 + y).
GDN_INLINE Vec softplus(Vec x) {
  const Vec y = exp(Vec(Bits(x) | 0x80000000));
  const Vec s = y / (2.0F + y);
  const Vec s2 = s * s;
  Vec series = splat(2.0F / 13);
  GDN_UNROLL
  for (int power = 11; power > 0; power -= 2) series = fma(series, s2, splat(2.0F / power));
  return fma(series, s, at_least(x, 0));
}

}  // namespace gdn::cpu::GDN_ISA
