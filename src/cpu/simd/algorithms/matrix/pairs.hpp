// Rounds fp32 vectors to pairs of bf16, and stores them as a matrix unit reads them.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

namespace gdn::cpu::GDN_ISA {

// Cutting off a float's low half after this factor adds half a last place of bf16 on average, and
// so rounds about as well as to nearest. Unlike an integer addition it keeps every NaN.
constexpr float kRoundUp = 1 + 0.7213F / 256;

// From numbers that have been multiplied by kRoundUp.
GDN_INLINE Vec truncated_pairs(Vec first, Vec second) {
  return Vec(Bits(first) >> 16 | (Bits(second) & 0xffff0000));
}

GDN_INLINE Vec pairs(Vec first, Vec second) {
  return truncated_pairs(first * kRoundUp, second * kRoundUp);
}

// Stores a vector from each of two rows of an operand. Arm's instruction takes blocks of 2 x 2
// pairs, so there runs of Run pairs from the two rows alternate.
template <int Run>
GDN_INLINE void store_two_rows(float* to, int pitch, Vec a, Vec b) {
  store(to, kMultipliesBlocks ? shuffle<Runs<Run, 0>>(a, b) : a);
  store(to + pitch, kMultipliesBlocks ? shuffle<Runs<Run, 1>>(a, b) : b);
}

GDN_INLINE void store_left(float* to, int pitch, Vec a, Vec b) {
  store_two_rows<2>(to, pitch, a, b);
}

GDN_INLINE void store_right(float* to, Vec a, Vec b) { store_two_rows<1>(to, kUnitColumns, a, b); }

}  // namespace gdn::cpu::GDN_ISA
