// The gated RMS norm of a whole value head.
#pragma once

#include "cpu/simd/io/channels.hpp"
#include "cpu/simd/io/tile.hpp"
#include "cpu/simd/vectors/math.hpp"

namespace gdn::cpu::GDN_ISA {

// From the tile's output_copy, whose tokens start at `first`.
inline void normalize(const Channels& columns, int64_t first, Matrix to, IoBuffers& buffers) {
  const Problem& problem = columns.problem;
  const Options& options = problem.options;
  const Tile& tile = buffers.tile;
  const int dim = options.value_dim;
  const bool silu = options.norm_activation == GDN_ACTIVATION_SILU;
  float factors[kTileTokens];
  for (int t = 0; t < tile.tokens; ++t) {
    const float mean_square = sum_of_squares(tile.output_copy[t], dim) / static_cast<float>(dim);
    factors[t] = 1 / std::sqrt(mean_square + static_cast<float>(options.norm_eps));
  }
  const float* weight = read_row(columns.of(problem.norm_weight, 0), buffers.staging[0]);
  const Row first_z = columns.at_token(problem.z, first);
  for (int t = 0; t < tile.tokens; ++t) {
    const float* z = read_row(first_z.shifted(t * problem.z.row_stride), buffers.staging[1]);
    for_each_span<kMathVectors>(dim, [&]<int N>(Block<N>, int column) GDN_INLINE_LAMBDA {
      buffers.prefetcher.trickle(N * kLanes / 16);
      const VecArray<N> gate = VecArray<N>::load(z + column);
      const VecArray<N> divisor = one_over_sigmoid(gate);
      const VecArray<N> normed = VecArray<N>::load(tile.output_copy[t] + column) * factors[t] *
                                 VecArray<N>::load(weight + column);
      ((silu ? normed * gate : normed) / divisor).store(to.row(t) + column);
    });
  }
}

}  // namespace gdn::cpu::GDN_ISA
