// Elementwise functions. A lane's result depends on that lane alone, and NaN stays NaN.
#pragma once

#include "cpu/simd/vectors/vec_array.hpp"

namespace gdn::cpu::GDN_ISA {

constexpr float kLog2E = 1.442695041F;
// Adding this to a number rounds it, and leaves the integer plus fp32's bias in the low bits.
constexpr float kRounder = 0x1.8p23F + 127;

template <int N>
GDN_INLINE VecArray<N> at_least(const VecArray<N>& x, float bound) {
  return x.map([&](Vec v) GDN_INLINE_LAMBDA { return splat(bound) > v ? splat(bound) : v; });
}

template <int N>
GDN_INLINE VecArray<N> clamp(const VecArray<N>& x, float low, float high) {
  return at_least(x, low).map([&](Vec v)
                                  GDN_INLINE_LAMBDA { return splat(high) < v ? splat(high) : v; });
}

// 2^n from n + kRounder. It is 0 for n = -127 and infinity for n = 128.
template <int N>
GDN_INLINE VecArray<N> power_of_two(const VecArray<N>& rounded) {
  return rounded.map([&](Vec v) GDN_INLINE_LAMBDA { return Vec(Bits(v) << 23); });
}

// Horner's rule, highest power first.
template <int N, class... Rest>
GDN_INLINE VecArray<N> polynomial(const VecArray<N>& x, float highest, Rest... rest) {
  VecArray<N> result = highest;
  ((result = fma(result, x, rest)), ...);
  return result;
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Near 0, where a decay's error compounds, the only
// rounding that counts is the last one.
template <int N>
GDN_INLINE VecArray<N> exp(const VecArray<N>& argument) {
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const VecArray<N> x = clamp(argument, -88, 89);
  const VecArray<N> rounded = fma(x, kLog2E, kRounder);
  const VecArray<N> n = rounded - kRounder;
  const VecArray<N> r = fma(n, -kLn2Low, fma(n, -kLn2High, x));
  return polynomial(r, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F) *
         power_of_two(rounded);
}

// 1 + exp(-x). Its error does not compound, so a shorter way will do: 2^n 2^f, with a minimax
// polynomial for 2^f that is within 1e-7.
template <int N>
GDN_INLINE VecArray<N> one_over_sigmoid(const VecArray<N>& x) {
  const VecArray<N> exponent = clamp(x * -kLog2E, -127, 128);
  const VecArray<N> rounded = exponent + kRounder;
  const VecArray<N> f = exponent - (rounded - kRounder);
  return fma(polynomial(f, 0.00132647269F, 0.00967151266F, 0.0555073374F, 0.240222421F,
                        0.693146978F, 1.0F),
             power_of_two(rounded), 1.0F);
}

template <int N>
GDN_INLINE VecArray<N> sigmoid_slope(const VecArray<N>& x) {
  return VecArray<N>(1) / (one_over_sigmoid(x) * one_over_sigmoid(x * -1.0F));
}

template <int N>
GDN_INLINE VecArray<N> silu(const VecArray<N>& x) {
  return x / one_over_sigmoid(x);
}

// max(x, 0) + log(1 + y) with y = exp(-|x|), and log(1 + y) = 2 atanh(s) with s = y / (2 + y).
template <int N>
GDN_INLINE VecArray<N> softplus(const VecArray<N>& x) {
  const VecArray<N> y =
      exp(x.map([&](Vec v) GDN_INLINE_LAMBDA { return Vec(Bits(v) | 0x80000000); }));
  const VecArray<N> s = y / (y + 2.0F);
  const VecArray<N> series =
      polynomial(s * s, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
  return fma(series, s, at_least(x, 0));
}

}  // namespace gdn::cpu::GDN_ISA
