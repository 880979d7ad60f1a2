// NVIDIA tensor cores from sm_80 on. A tile's product is two mma.sync of 16 x 8 x 16.
#pragma once

#include "gpu/chunked/records.hpp"
#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The left operand is the instruction's A, whose layout is that of two of its results side by side.
struct Nvidia {
  static constexpr int kLanes = 32;
  static constexpr int kSums = 8;
  static constexpr int kSumRows = 2;
  static constexpr int kWords = 4;
  static constexpr bool kLoadsTiles = true;
  static constexpr bool kOutputWarps = true;

  GDN_DEVICE static Position sum_at(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2};
  }

  GDN_DEVICE static Position right_at(int lane, int i) {
    return {i / 4 * 8 + lane / 4, i / 2 % 2 * 8 + lane % 4 * 2 + i % 2};
  }

  GDN_DEVICE static Words<4> left_from(Words<4> pairs, int /*lane*/) { return pairs; }

  GDN_DEVICE static Words<4> load_right(const uint16_t* tile, int lane) {
    return ldmatrix(tile + tile_offset(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8));
  }

  GDN_DEVICE static Words<4> load_right_transposed(const uint16_t* tile, int lane) {
    return ldmatrix_transposed(tile + tile_offset(lane % 16, lane / 16 * 8));
  }

  GDN_DEVICE static Floats<8> multiply_add(Words<4> left, Words<4> right, Floats<8> sums) {
    auto halves = same_bits<Array<Floats<4>, 2>>(sums);
    halves[0] = mma_m16n8k16(left, {right[0], right[1]}, halves[0]);
    halves[1] = mma_m16n8k16(left, {right[2], right[3]}, halves[1]);
    return same_bits<Floats<8>>(halves);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
