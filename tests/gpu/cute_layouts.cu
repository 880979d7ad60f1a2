// The emulator's NVIDIA fragment layouts against CuTe's. It runs on the host; .ci/cuda builds it.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "gpu/emulator/layouts.hpp"

namespace {

using namespace gdn::gpu::emulator;

template <class Agrees>
int mismatches(const char* name, int elements, Agrees agrees) {
  int count = 0;
  for (int lane = 0; lane < MmaLayout::kLanes; ++lane) {
    for (int i = 0; i < elements; ++i) count += agrees(lane, i) ? 0 : 1;
  }
  std::printf("%s: %d of %d elements differ from CuTe\n", name, count,
              MmaLayout::kLanes * elements);
  return count;
}

// CuTe maps (lane, element) to a column-major index into M x K, N x K and M x N.
int mma_mismatches() {
  using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  const int a = mismatches("mma A", MmaLayout::kA, [](int lane, int i) {
    const auto [m, k] = MmaLayout::a(lane, i);
    return Mma::ALayout{}(lane, i) == m + 16 * k;
  });
  const int b = mismatches("mma B", MmaLayout::kB, [](int lane, int i) {
    const auto [k, n] = MmaLayout::b(lane, i);
    return Mma::BLayout{}(lane, i) == n + 8 * k;
  });
  const int c = mismatches("mma C", MmaLayout::kC, [](int lane, int i) {
    const auto [m, n] = MmaLayout::c(lane, i);
    return Mma::CLayout{}(lane, i) == m + 16 * n;
  });
  return a + b + c;
}

// For copies it maps (lane, bit) to a bit of the data, on both sides.
template <class Instruction, bool kTransposed>
int ldmatrix_mismatches(const char* name) {
  using Copy = cute::Copy_Traits<Instruction>;
  return mismatches(name, 8, [](int lane, int i) {
    const auto [source, column] = ldmatrix_source<kTransposed>(lane, i);
    return
        typename Copy::DstLayout{}(lane, 16 * i) == typename Copy::SrcLayout{}(source, 16 * column);
  });
}

}  // namespace

int main() {
  const int total = mma_mismatches() +
                    ldmatrix_mismatches<cute::SM75_U32x4_LDSM_N, false>("ldmatrix") +
                    ldmatrix_mismatches<cute::SM75_U16x8_LDSM_T, true>("ldmatrix.trans");
  return total == 0 ? 0 : 1;
}
