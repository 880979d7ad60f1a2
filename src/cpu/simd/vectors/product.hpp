// The inner loop of a matrix product, on a block of sums that stays in registers.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

namespace gdn::cpu::GDN_ISA {

// sums[r] += the sum over i of a[r * RowStep + i * DepthStep] times row i of b.
template <int RowStep, int DepthStep, int Rows, int N>
GDN_INLINE void accumulate(Vec (&sums)[Rows][N], const float* a, const float* b, int64_t b_pitch,
                           int depth) {
  const float* const end = a + depth * DepthStep;
  do {
    Vec row[N];
    GDN_UNROLL
    for (int n = 0; n < N; ++n) row[n] = load(b + n * kLanes);
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec factor = splat(a[r * RowStep]);
      GDN_UNROLL
      for (int n = 0; n < N; ++n) sums[r][n] = fma(factor, row[n], sums[r][n]);
    }
    a += DepthStep;
    b += b_pitch;
  } while (a != end);
}

}  // namespace gdn::cpu::GDN_ISA
