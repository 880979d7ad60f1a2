// How a sweep moves a row of the state through its registers, kGroup vectors at a time. `operand`
// and `result` take an fp32 row to and from the same order of lanes.
#pragma once

#include "cpu/simd/io/rows.hpp"

namespace gdn::cpu::GDN_ISA {

template <gdn_dtype Type>
struct InOrder {
  using Element = typename Format<Type>::Element;
  using Ordered = InOrder;
  static constexpr int kGroup = 1;

  GDN_INLINE static void read(const Element* from, Vec (&x)[1]) {
    if constexpr (Type == GDN_F32) {
      // Or GCC loads it once for each use, and each load waits for the second-level cache.
      x[0] = *reinterpret_cast<const volatile UnalignedVec*>(from);
    } else {
      x[0] = Format<Type>::read(from);
    }
  }
  GDN_INLINE static void write(Element* to, const Vec (&x)[1]) { Format<Type>::write(to, x[0]); }
  GDN_INLINE static Vec operand(const float* row, int n) { return load(row + n * kLanes); }
  GDN_INLINE static Vec result(const Vec* sums, int n) { return sums[n]; }
  GDN_INLINE static void prepare_factors(float* /*row*/, int /*count*/) {}
};

// The even elements in one vector and the odd ones in the next, which takes no shuffles and half
// the instructions.
struct Bf16Pairs {
  using Element = uint16_t;
  using Ordered = InOrder<GDN_BF16>;
  static constexpr int kGroup = 2;
  static constexpr uint32_t kHighHalf = 0xffff0000;

  GDN_INLINE static void read(const Element* from, Vec (&x)[2]) {
    Bits pairs;
    std::memcpy(&pairs, from, sizeof pairs);
    x[0] = Vec(pairs << 16);
    x[1] = Vec(pairs & kHighHalf);
  }

  GDN_INLINE static void write(Element* to, const Vec (&x)[2]) {
    const Bits pairs = round_to_bf16(x[0]) >> 16 | (round_to_bf16(x[1]) & kHighHalf);
    std::memcpy(to, &pairs, sizeof pairs);
  }

  GDN_INLINE static Vec operand(const float* row, int n) {
    const Vec interleaved[] = {load(row + n / 2 * 2 * kLanes), load(row + (n | 1) * kLanes)};
    Vec apart[2];
    regroup<2, false>(interleaved, apart);
    return apart[n % 2];
  }

  GDN_INLINE static Vec result(const Vec* sums, int n) {
    const Vec apart[] = {sums[n / 2 * 2], sums[n | 1]};
    Vec interleaved[2];
    regroup<2, true>(apart, interleaved);
    return interleaved[n % 2];
  }

  // A result that is NaN has the payload of a factor. With no bits in the low half, rounding cannot
  // carry it over into a number, and `write` needs no test.
  static void prepare_factors(float* row, int count) {
    for (int i = 0; i < count; i += kLanes) {
      const Vec x = load(row + i);
      store(row + i, is_nan(x) ? from_bf16(to_bf16(x)) : x);
    }
  }
};

}  // namespace gdn::cpu::GDN_ISA
