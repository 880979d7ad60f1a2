// AMD RDNA 3: WMMA on waves of 32, in which both halves of the wave hold each whole operand.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// As on CDNA, this computes the transposed product. The instruction deals the rows of its result to
// the two halves in turn; feeding it the right operand's rows interleaved gives each lane eight
// neighbouring columns.
struct Rdna3 {
  static constexpr int kLanes = 32;
  static constexpr int kSums = 8;
  static constexpr int kSumRows = 1;
  static constexpr int kWords = 8;
  static constexpr bool kLoadsTiles = false;
  static constexpr bool kOutputWarps = false;

  GDN_DEVICE static Position sum_at(int lane, int i) { return {lane % 16, lane / 16 * 8 + i}; }
  GDN_DEVICE static Position right_at(int lane, int i) { return {lane % 2 * 8 + lane % 16 / 2, i}; }

  GDN_DEVICE static Words<8> left_from(Words<4> pairs, int lane) {
    const Words<4> others = shuffle_xor(pairs, 16);
    Words<8> left;
    GDN_UNROLL
    for (int i = 0; i < 4; ++i) {
      left[i] = choose(lane < 16, pairs[i], others[i]);
      left[i + 4] = choose(lane < 16, others[i], pairs[i]);
    }
    return left;
  }

  GDN_DEVICE static Floats<8> multiply_add(Words<8> left, Words<8> right, Floats<8> sums) {
    return wmma_rdna3(right, left, sums);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
