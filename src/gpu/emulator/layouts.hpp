// Which element of A (m x k), B (k x n) and C (m x n) each lane's registers hold in the vendors'
// bf16 matrix instructions. Only the emulator uses these; tests compare them with the vendors' own.
#pragma once

#include "gpu/basics.hpp"

namespace gdn::gpu::emulator {

// mma.sync.m16n8k16
struct MmaLayout {
  static constexpr int kLanes = 32, kColumns = 8, kA = 8, kB = 4, kC = 4;
  static constexpr Position a(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8};
  }
  static constexpr Position b(int lane, int i) {
    return {lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4};
  }
  static constexpr Position c(int lane, int i) {
    return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
  }
};

// ldmatrix.x4: the row is the lane that gave its address.
template <bool kTransposed>
constexpr Position ldmatrix_source(int lane, int i) {
  const int major = lane / 4;
  const int minor = lane % 4 * 2 + i % 2;
  return kTransposed ? Position{i / 2 * 8 + minor, major} : Position{i / 2 * 8 + major, minor};
}

// v_mfma_f32_16x16x16_bf16 on CDNA 2 and 3
struct MfmaLayout {
  static constexpr int kLanes = 64, kColumns = 16, kA = 4, kB = 4, kC = 4;
  static constexpr Position a(int lane, int i) { return {lane % 16, lane / 16 * 4 + i}; }
  static constexpr Position b(int lane, int i) { return {lane / 16 * 4 + i, lane % 16}; }
  static constexpr Position c(int lane, int i) { return b(lane, i); }
};

// v_wmma_f32_16x16x16_bf16 on RDNA 3. Both halves of the wave hold all of A and B.
struct Rdna3Layout {
  static constexpr int kLanes = 32, kColumns = 16, kA = 16, kB = 16, kC = 8;
  static constexpr Position a(int lane, int i) { return {lane % 16, i}; }
  static constexpr Position b(int lane, int i) { return {i, lane % 16}; }
  static constexpr Position c(int lane, int i) { return {2 * i + lane / 16, lane % 16}; }
};

// v_wmma_f32_16x16x16_bf16 on RDNA 4
struct Rdna4Layout {
  static constexpr int kLanes = 32, kColumns = 16, kA = 8, kB = 8, kC = 8;
  static constexpr Position a(int lane, int i) {
    return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4};
  }
  static constexpr Position b(int lane, int i) { return {a(lane, i).column, lane % 16}; }
  static constexpr Position c(int lane, int i) { return {lane / 16 * 8 + i, lane % 16}; }
};

}  // namespace gdn::gpu::emulator
