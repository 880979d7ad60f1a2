// The three steps of the chunk form that touch whole rows, for one span of N vectors of columns.
// Chains and trees differ only in which tokens they couple. docs/algorithms.md derives them.
#pragma once

#include "cpu/simd/scratch.hpp"
#include "cpu/simd/states.hpp"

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

template <int Rows, int N>
GDN_INLINE void store_block(const Vec (&sums)[Rows][N], float* to, int64_t pitch) {
  GDN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) store(to + r * pitch + n * kLanes, sums[r][n]);
  }
}

// projected = rows S, for each token's k and q.
template <int N>
[[gnu::noinline]] void project(const float (*rows)[kPitch], State state, int column,
                               Buffers& buffers, Prefetcher& prefetcher) {
  constexpr int kStretch = 32;  // rows of the state between two turns of the prefetcher
  const int key_dim = buffers.tile.key_dim;
  for_each_block<kProductRows, 2>(
      0, 2 * buffers.tile.tokens, [&]<int Rows>(Block<Rows>, int first) {
        Vec sums[Rows][N] = {};
        for (int k = 0; k < key_dim; k += kStretch) {
          const int depth = std::min(kStretch, key_dim - k);
          prefetcher.advance(Rows * N * depth);
          accumulate<kPitch, 1>(sums, rows[first] + k, state.row(k) + column, state.pitch, depth);
        }
        store_block(sums, buffers.projected[first] + column, kPitch);
      });
}

// One row of the forward substitution: u and o of the tile's token t.
// couplings[i] belongs to earlier_u(i) for i < earlier, and couplings[earlier] to the token itself.
// `decay` is what the projected rows still lack of the decay since the incoming state.
template <int N, class EarlierU>
GDN_INLINE void solve(int t, float decay, const Coupling* couplings, int earlier,
                      const EarlierU& earlier_u, int column, Buffers& buffers) {
  Tile& tile = buffers.tile;
  Vec recalled[N];
  Vec output[N];
  GDN_UNROLL
  for (int n = 0; n < N; ++n) {
    recalled[n] = decay * load(buffers.projected[2 * t] + column + n * kLanes);
    output[n] = decay * load(buffers.projected[2 * t + 1] + column + n * kLanes);
  }
  for (int i = 0; i < earlier; ++i) {
    const float* u = earlier_u(i) + column;
    const Vec key = splat(couplings[i].key);
    const Vec query = splat(couplings[i].query);
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      recalled[n] = fma(key, load(u + n * kLanes), recalled[n]);
      output[n] = fma(query, load(u + n * kLanes), output[n]);
    }
  }
  const Vec beta = splat(tile.beta[t]);
  const Vec own = splat(couplings[earlier].query);
  GDN_UNROLL
  for (int n = 0; n < N; ++n) {
    const int at = column + n * kLanes;
    const Vec u = beta * (load(tile.value[t] + at) - recalled[n]);
    store(tile.value[t] + at, u);
    store(tile.output[t] + at, fma(own, u, output[n]));
  }
}

// to = diag(total_decay) from + carried^T u, over the tile's first `tokens` tokens.
template <int N>
[[gnu::noinline]] void update(int tokens, State from, State to, int column, Buffers& buffers,
                              Prefetcher& prefetcher) {
  for_each_block<kProductRows, 2>(0, buffers.tile.key_dim, [&]<int Rows>(Block<Rows>, int first) {
    prefetcher.advance(Rows * N * tokens);
    Vec sums[Rows][N];
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec decay = splat(buffers.total_decay[first + r]);
      GDN_UNROLL
      for (int n = 0; n < N; ++n)
        sums[r][n] = decay * load(from.row(first + r) + column + n * kLanes);
    }
    accumulate<1, kPitch>(sums, buffers.carried[0] + first, buffers.tile.value[0] + column, kPitch,
                          tokens);
    store_block(sums, to.row(first) + column, to.pitch);
  });
}

}  // namespace gdn::cpu::GDN_ISA
