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

// Makes a token's u and o of what its k and q read from the decayed state. `own` is its q . k.
template <int N>
GDN_INLINE void finish_token(int t, const Vec (&recalled)[N], const Vec (&output)[N], float own,
                             int column, Tile& tile) {
  const Vec beta = splat(tile.beta[t]);
  const float* value = tile.value.row(t) + column;
  float* result = tile.output.row(t) + column;
  GDN_UNROLL
  for (int n = 0; n < N; ++n) {
    const Vec u = beta * (load(value + n * kLanes) - recalled[n]);
    store(tile.u[t] + column + n * kLanes, u);
    store(result + n * kLanes, fma(splat(own), u, output[n]));
  }
}

// What a token takes from the tokens before it. couplings[i] belongs to u(i) for i < count, and
// couplings[count] to the token itself.
template <class U>
struct Earlier {
  const Coupling* couplings;
  int count;
  U u;
};

// One row of the forward substitution. It turns what the token's k and q read from the incoming
// state into its u and o.
template <int N, class U>
GDN_INLINE void solve(int t, Vec (&recalled)[N], Vec (&output)[N], const Earlier<U>& earlier,
                      int column, Tile& tile) {
  for (int i = 0; i < earlier.count; ++i) {
    const float* u = earlier.u(i) + column;
    const Vec key = splat(earlier.couplings[i].key);
    const Vec query = splat(earlier.couplings[i].query);
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      recalled[n] = fma(key, load(u + n * kLanes), recalled[n]);
      output[n] = fma(query, load(u + n * kLanes), output[n]);
    }
  }
  finish_token(t, recalled, output, earlier.couplings[earlier.count].query, column, tile);
}

// Multiplies each token's k and q row by the state, and hands the two results to
// finish(t, recalled, output) in token order, while they are still in registers.
template <int N, class Finish>
[[gnu::noinline]] void project(const float (*rows)[kPitch], State state, int column,
                               Buffers& buffers, const Finish& finish) {
  // Rows of the state between two turns of the prefetcher. A short tile has more to fetch on each.
  const int stretch = buffers.tile.tokens < kChunkTokens / 2 ? 8 : 64;
  const int key_dim = buffers.tile.key_dim;
  const auto project_block = [&]<int Rows>(Block<Rows>, int first) GDN_INLINE_LAMBDA {
    Vec sums[Rows][N] = {};
    for (int k = 0; k < key_dim; k += stretch) {
      const int depth = std::min(stretch, key_dim - k);
      buffers.prefetcher.advance(Rows * N * depth);
      accumulate<kPitch, 1>(sums, rows[first] + k, state.row(k) + column, state.pitch, depth);
    }
    GDN_UNROLL
    for (int r = 0; r < Rows; r += 2) finish((first + r) / 2, sums[r], sums[r + 1]);
  };
  for_each_block<kProductRows, 2>(0, 2 * buffers.tile.tokens, project_block);
}

// to = diag(total_decay) from + carried^T u, over the tile's first `tokens` tokens.
template <int N>
[[gnu::noinline]] void update(int tokens, State from, State to, int column, Buffers& buffers) {
  const auto update_block = [&]<int Rows>(Block<Rows>, int first) GDN_INLINE_LAMBDA {
    buffers.prefetcher.advance(Rows * N * tokens);
    Vec sums[Rows][N];
    const float* source = from.row(first) + column;
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r, source += from.pitch) {
      const Vec decay = splat(buffers.total_decay[first + r]);
      GDN_UNROLL
      for (int n = 0; n < N; ++n) sums[r][n] = decay * load(source + n * kLanes);
    }
    accumulate<1, kPitch>(sums, buffers.carried[0] + first, buffers.tile.u[0] + column, kPitch,
                          tokens);
    store_block(sums, to.row(first) + column, to.pitch);
  };
  for_each_block<kProductRows, 2>(0, buffers.tile.key_dim, update_block);
}

}  // namespace gdn::cpu::GDN_ISA
