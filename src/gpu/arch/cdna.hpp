// AMD CDNA matrix cores: MFMA on waves of 64.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The instruction's result has the layout of its B, so this computes the transposed product, with
// the left operand as B.
struct Cdna {
  static constexpr int kLanes = 64;
  static constexpr int kSums = 4;
  static constexpr int kSumRows = 1;
  static constexpr int kWords = 2;
  static constexpr bool kLoadsTiles = false;
  static constexpr bool kOutputWarps = false;

  GDN_DEVICE static Position sum_at(int lane, int i) { return {lane % 16, lane / 16 * 4 + i}; }
  GDN_DEVICE static Position right_at(int lane, int i) { return sum_at(lane, i); }
  GDN_DEVICE static Words<2> left_from(Words<2> pairs, int /*lane*/) { return pairs; }

  GDN_DEVICE static Floats<4> multiply_add(Words<2> left, Words<2> right, Floats<4> sums) {
    return mfma_16x16x16(right, left, sums);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
