// Products with VDPBF16PS, which adds a pair's two products to each lane.
#if defined(__x86_64__)

#include "cpu/prelude.hpp"

#if !defined(GDNKIT_SIMDE)
#include <immintrin.h>
GDN_BEGIN_TARGET("avx512f,avx512bw,avx512bf16")
#endif

namespace gdn::cpu {
namespace {

constexpr int kLanes = 16;
constexpr int kVectors = kUnitColumns / kLanes;

using Vec = float __attribute__((vector_size(64)));
using Pairs = uint32_t __attribute__((vector_size(64)));

GDN_INLINE Vec add_products(Vec sums, Pairs a, Pairs b) {
#if defined(GDNKIT_SIMDE)  // which lacks this instruction in version 0.7
  return sums + Vec(a & 0xffff0000) * Vec(b & 0xffff0000) + Vec(a << 16) * Vec(b << 16);
#else
  return _mm512_dpbf16_ps(sums, __m512bh(a), __m512bh(b));
#endif
}

// 16 sums cover the instruction's latency of 6 cycles at two a cycle.
void multiply(const MatrixProduct& product) {
  constexpr int kRows = 8;
  const MatrixProduct p = product;
  for (int row = 0; row < p.rows; row += kRows) {
    Vec sums[kRows][kVectors] = {};
    const float* left = p.left + row * p.left_pitch;
    const float* right = p.right;
    const float* const end = left + p.depth;
    do {
      Pairs columns[kVectors];
      GDN_UNROLL
      for (int n = 0; n < kVectors; ++n)
        std::memcpy(&columns[n], right + n * kLanes, sizeof(Pairs));
      GDN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Pairs factor = Pairs{} + __builtin_bit_cast(uint32_t, left[r * p.left_pitch]);
        GDN_UNROLL
        for (int n = 0; n < kVectors; ++n)
          sums[r][n] = add_products(sums[r][n], factor, columns[n]);
      }
      right += kUnitColumns;
    } while (++left != end);
    GDN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      reinterpret_cast<Vec*>(p.sums + row * kUnitColumns)[i] = sums[i / kVectors][i % kVectors];
    }
  }
}

}  // namespace

const MatrixUnit kAvx512Bf16 = {multiply};

}  // namespace gdn::cpu

#if !defined(GDNKIT_SIMDE)
GDN_END_TARGET
#endif

#endif
