// The backward pass's matrix products with a state, which is always in the kv layout.
#pragma once

#include "cpu/simd/io/states.hpp"
#include "cpu/simd/vectors/product.hpp"

namespace gdn::cpu::GDN_ISA {

static_assert(kChunkTokens % kProductRows == 0);

using Rows = float (*)[kPitch];

// An update takes whole blocks of rows, and so some spare ones.
constexpr int backward_state_rows(const Options& options) {
  return round_up(padded(options.key_dim), kProductRows);
}

constexpr size_t backward_state_floats(const Options& options) {
  return size_t{1} * backward_state_rows(options) * state_pitch(options.value_dim);
}

// A chunk's rows times N vectors of the state's columns.
template <int N>
[[gnu::noinline]] void project_span(ConstRows rows, State state, int key_dim, int column, Rows to,
                                    Prefetcher& prefetcher) {
  for (int first = 0; first < kChunkTokens; first += kProductRows) {
    Vec sums[kProductRows][N] = {};
    for (int i = 0; i < key_dim; i += 64) {
      const int depth = std::min(64, key_dim - i);
      prefetcher.advance(kProductRows * N * depth);
      accumulate<kPitch, 1>(sums, rows[first] + i, state.row(i) + column, state.pitch, depth);
    }
    store_block(sums, to[first] + column, kPitch);
  }
}

// `count` rows each, with a decay for each key channel.
struct Updates {
  const float* decay;
  ConstRows keys, values;
  int count;
};

// to = diag(decay) from + keys^T values, in N vectors of columns
template <int N>
[[gnu::noinline]] void update_span(const Updates& updates, State from, State to, int key_dim,
                                   int column, Prefetcher& prefetcher) {
  const auto [decay, keys, values, count] = updates;
  for (int first = 0; first < key_dim; first += kProductRows) {
    prefetcher.advance(kProductRows * N * count);
    Vec sums[kProductRows][N];
    const float* source = from.row(first) + column;
    GDN_UNROLL
    for (int r = 0; r < kProductRows; ++r, source += from.pitch) {
      GDN_UNROLL
      for (int n = 0; n < N; ++n) sums[r][n] = decay[first + r] * load(source + n * kLanes);
    }
    accumulate<1, kPitch>(sums, keys[0] + first, values[0] + column, kPitch, count);
    store_block(sums, to.row(first) + column, to.pitch);
  }
}

// Rows that are to meet a state's rows, as if it were transposed. A vector holds four columns of
// each of a few rows, so that only four lanes remain to be added up in the end.
template <int Count>
class PackedRows {
 public:
  static constexpr int kKeys = std::max(kLanes / 2, 4);  // of the state, in one product

  [[gnu::noinline]] void pack(ConstRows rows, int columns) {
    for (int first = 0; first < Count; first += kBlockRows) {
      for (int j = 0; j < columns; j += 4) {
        float* to = vectors_[first / kBlockRows][j / 4];
        GDN_UNROLL
        for (int r = 0; r < kBlockRows; ++r)
          std::memcpy(to + 4 * r, rows[first + r] + j, 4 * sizeof(float));
      }
    }
  }

  // to[t][i] = row t . the state's row i, for kKeys of those from `key` on
  [[gnu::noinline]] void multiply(State state, int key, int columns, Rows to) const {
    for (int first = 0; first < Count; first += kBlockRows) {
      Vec sums[kVectors][kKeys] = {};
      const float* packed = vectors_[first / kBlockRows][0];
      const float* quads = state.row(key);
      const float* const end = quads + columns;
      do {
        GDN_UNROLL
        for (int i = 0; i < kKeys; ++i) {
          const Vec quad = splat_quad(quads + i * state.pitch);
          GDN_UNROLL
          for (int n = 0; n < kVectors; ++n) {
            sums[n][i] = fma(load(packed + n * kLanes), quad, sums[n][i]);
          }
        }
        packed += kVectors * kLanes;
      } while ((quads += 4) != end);
      GDN_UNROLL
      for (int i = 0; i < kKeys; i += 4) {
        float totals[kBlockRows][4];
        GDN_UNROLL
        for (int n = 0; n < kVectors; ++n) store(totals[n * kLanes / 4], sum_each<4>(sums[n] + i));
        GDN_UNROLL
        for (int r = 0; r < kBlockRows; ++r) {
          std::memcpy(to[first + r] + key + i, totals[r], sizeof totals[r]);
        }
      }
    }
  }

 private:
  static constexpr int kVectors = 3;
  static constexpr int kBlockRows = kVectors * kLanes / 4;
  static_assert(Count % kBlockRows == 0);

  alignas(64) float vectors_[Count / kBlockRows][GDN_MAX_HEAD_DIM / 4][kVectors * kLanes];
};

// Each row of `a` times the same row of `b`, for kLanes rows from `key` on.
[[gnu::noinline]] inline Vec dot_states(State a, State b, int key, int columns) {
  Vec sums[kLanes] = {};
  for (int j = 0; j < columns; j += kLanes) {
    const float* of_a = a.row(key) + j;
    const float* of_b = b.row(key) + j;
    GDN_UNROLL
    for (int i = 0; i < kLanes; ++i, of_a += a.pitch, of_b += b.pitch) {
      sums[i] = fma(load(of_a), load(of_b), sums[i]);
    }
  }
  return sum_each(sums);
}

}  // namespace gdn::cpu::GDN_ISA
