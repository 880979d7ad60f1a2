// What the backward pass does to whole states: two matrix products and a transposition.
#pragma once

#include "cpu/simd/io/states.hpp"
#include "cpu/simd/vectors/product.hpp"

namespace gdn::cpu::GDN_ISA {

static_assert(kChunkTokens % kProductRows == 0);

using Rows = float (*)[kPitch];

// Room for a state in either layout. An update takes whole blocks of rows, and so some spare ones.
constexpr size_t backward_state_floats(const Options& options) {
  const int keys = padded(options.key_dim);
  const int columns = padded(options.value_dim);
  return std::max(round_up(keys, kProductRows) * state_pitch(columns), columns * state_pitch(keys));
}

// to = rows times a state of `depth` by `width`
[[gnu::noinline]] inline void project_rows(ConstRows rows, int count, State state, int depth,
                                           int width, Rows to, Prefetcher& prefetcher) {
  for_each_span<kProductVectors>(width, [&]<int N>(Block<N>, int column) GDN_INLINE_LAMBDA {
    for (int first = 0; first < count; first += kProductRows) {
      Vec sums[kProductRows][N] = {};
      for (int i = 0; i < depth; i += 32) {
        const int stretch = std::min(32, depth - i);
        prefetcher.advance(kProductRows * N * stretch);
        accumulate<kPitch, 1>(sums, rows[first] + i, state.row(i) + column, state.pitch, stretch);
      }
      store_block(sums, to[first] + column, kPitch);
    }
  });
}

// state = diag(decay) state + keys^T values, of `count` rows each
[[gnu::noinline]] inline void update_state(State state, const float* decay, ConstRows keys,
                                           ConstRows values, int count, int key_dim, int columns,
                                           Prefetcher& prefetcher) {
  for_each_span<kProductVectors>(columns, [&]<int N>(Block<N>, int column) GDN_INLINE_LAMBDA {
    for (int first = 0; first < key_dim; first += kProductRows) {
      prefetcher.advance(kProductRows * N * count);
      float* block = state.row(first) + column;
      Vec sums[kProductRows][N];
      GDN_UNROLL
      for (int r = 0; r < kProductRows; ++r) {
        GDN_UNROLL
        for (int n = 0; n < N; ++n) {
          sums[r][n] = decay[first + r] * load(block + r * state.pitch + n * kLanes);
        }
      }
      accumulate<1, kPitch>(sums, keys[0] + first, values[0] + column, kPitch, count);
      store_block(sums, block, state.pitch);
    }
  });
}

// From kv to vk.
[[gnu::noinline]] inline void transpose_state(State from, State to, int key_dim, int columns) {
  for (int first = 0; first < key_dim; first += kLanes) {
    transpose_strip({from.row(first), from.pitch}, kLanes, {to.data + first, to.pitch},
                    kLanes * static_cast<int>(to.pitch), columns / kLanes);
  }
}

// For each key channel, the product of two states in the vk layout.
[[gnu::noinline]] inline void multiply_states(State a, State b, int key_dim, int columns,
                                              float* to) {
  for_each_span<kSweepVectors>(key_dim, [&]<int N>(Block<N>, int i) GDN_INLINE_LAMBDA {
    VecArray<N> sums = 0;
    for (int j = 0; j < columns; ++j) {
      sums = fma(VecArray<N>::load(a.row(j) + i), VecArray<N>::load(b.row(j) + i), sums);
    }
    sums.store(to + i);
  });
}

inline void copy_state(State to, State from, int rows, int columns) {
  for (int i = 0; i < rows; ++i) copy_row(to.row(i), from.row(i), columns);
}

}  // namespace gdn::cpu::GDN_ISA
