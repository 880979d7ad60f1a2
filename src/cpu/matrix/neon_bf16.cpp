// Products with BFMMLA, which multiplies two blocks of 2 x 2 pairs into 2 x 2 sums. The operands
// come packed in such blocks: see store_two_rows.
#if defined(__aarch64__)

#include <arm_neon.h>

#include "cpu/prelude.hpp"

#if defined(__clang__)
GDN_BEGIN_TARGET("bf16")
#else
GDN_BEGIN_TARGET("+bf16")
#endif

namespace gdn::cpu {
namespace {

// In assembly, since Clang 14 declares the intrinsic only if the whole file may use the extension.
GDN_INLINE void add_product(float32x4_t& sums, float32x4_t left, float32x4_t right) {
  asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(left), "w"(right));
}

constexpr int kSide = 8;  // of the sums that stay in registers
constexpr int kBlocks = kSide / 2;

void multiply_square(const MatrixProduct& p, int row, int column) {
  float32x4_t sums[kBlocks][kBlocks] = {};
  for (int i = 0; i < p.depth; i += 2) {
    // Two rows hold the first two of four pairs in one's place, and the others in the other's.
    const float* left = p.left + (row + i / 2 % 2) * p.left_pitch + i / 4 * 4;
    const float* right = p.right + i * kUnitColumns + column;
    float32x4_t columns[kBlocks];  // of each four the even ones, then the odd ones
    GDN_UNROLL
    for (int n = 0; n < kBlocks; ++n)
      columns[n] = vld1q_f32(right + n % 2 * kUnitColumns + n / 2 * 4);
    GDN_UNROLL
    for (int r = 0; r < kBlocks; ++r) {
      const float32x4_t rows = vld1q_f32(left + 2 * r * p.left_pitch);
      GDN_UNROLL
      for (int n = 0; n < kBlocks; ++n) add_product(sums[r][n], rows, columns[n]);
    }
  }
  GDN_UNROLL
  for (int r = 0; r < kBlocks; ++r) {
    GDN_UNROLL
    for (int n = 0; n < kBlocks; n += 2) {
      float* to = p.sums + (row + 2 * r) * kUnitColumns + column + 2 * n;
      vst1q_f32(to, vzip1q_f32(sums[r][n], sums[r][n + 1]));
      vst1q_f32(to + kUnitColumns, vzip2q_f32(sums[r][n], sums[r][n + 1]));
    }
  }
}

void multiply(const MatrixProduct& product) {
  const MatrixProduct p = product;
  for (int row = 0; row < p.rows; row += kSide) {
    for (int column = 0; column < kUnitColumns; column += kSide) multiply_square(p, row, column);
  }
}

}  // namespace

const MatrixUnit kNeonBf16 = {multiply};

}  // namespace gdn::cpu

GDN_END_TARGET

#endif
