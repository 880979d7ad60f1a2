// AMD RDNA 4: WMMA on waves of 32.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// As on CDNA, this computes the transposed product. The instruction numbers the inner dimension
// differently from right_at, but alike in both operands, so the sums are the same.
struct Rdna4 {
  static constexpr int kLanes = 32;
  static constexpr int kSums = 8;
  static constexpr int kSumRows = 1;
  static constexpr int kWords = 4;
  static constexpr bool kLoadsTiles = false;
  static constexpr bool kOutputWarps = false;

  GDN_DEVICE static Position sum_at(int lane, int i) { return {lane % 16, lane / 16 * 8 + i}; }
  GDN_DEVICE static Position right_at(int lane, int i) { return sum_at(lane, i); }
  GDN_DEVICE static Words<4> left_from(Words<4> pairs, int /*lane*/) { return pairs; }

  GDN_DEVICE static Floats<8> multiply_add(Words<4> left, Words<4> right, Floats<8> sums) {
    return wmma_rdna4(right, left, sums);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
