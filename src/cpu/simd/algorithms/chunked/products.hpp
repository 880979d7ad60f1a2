// The two matrix products of the chunk form, which are nearly all its work. An operand is packed
// once for a tile, then multiplied span by span.
#pragma once

#include "cpu/simd/io/states.hpp"
#include "cpu/simd/io/tile.hpp"
#include "cpu/simd/vectors/product.hpp"

namespace gdn::cpu::GDN_ISA {

// Multiply-adds take fp32 rows where they lie, so packing them only notes their place.
class Fp32Products {
 public:
  static constexpr int kTokens = kChunkTokens;
  static constexpr int kSpanVectors = kProductVectors;

  explicit Fp32Products(IoBuffers& buffers) : buffers_(buffers) {}

  // Each token's k and q, in turn, as they are to meet the incoming state.
  void pack_reads(ConstRows rows) { reads_ = rows; }

  // The keys of the tile's first `tokens` tokens and the state's decay, both up to the last of
  // them.
  void pack_writes(ConstRows keys, const float* decay, int tokens) {
    writes_ = keys;
    decay_ = decay;
    written_tokens_ = tokens;
  }

  // Multiplies the reads by N vectors of the state's columns, and hands each token's two results to
  // finish(t, recalled, output) in token order, while they are still in registers.
  template <int N, class Finish>
  [[gnu::noinline]] void project(State state, int column, const Finish& finish) const {
    IoBuffers& buffers = buffers_;
    const ConstRows rows = reads_;
    // Rows of the state between two turns of the prefetcher. A short tile has more to fetch on
    // each.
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

  // to = diag(decay) from + writes^T u, or its transpose with the same bits
  template <int N>
  [[gnu::noinline]] void update(State from, State to, int column, bool key_major) const {
    IoBuffers& buffers = buffers_;
    const float* const along_rows = key_major ? writes_[0] : buffers.tile.u[0];
    const float* const along_columns = (key_major ? buffers.tile.u[0] : writes_[0]) + column;
    const float* const decays = decay_;
    const int tokens = written_tokens_;
    const auto update_block = [&]<int Rows>(Block<Rows>, int first) GDN_INLINE_LAMBDA {
      buffers.prefetcher.advance(Rows * N * tokens);
      Vec sums[Rows][N];
      const float* source = from.row(first) + column;
      const auto start = [&](const auto& decay) GDN_INLINE_LAMBDA {
        GDN_UNROLL
        for (int r = 0; r < Rows; ++r, source += from.pitch) {
          GDN_UNROLL
          for (int n = 0; n < N; ++n) sums[r][n] = decay(r, n) * load(source + n * kLanes);
        }
      };
      if (key_major) {
        start([&](int r, int /*n*/) GDN_INLINE_LAMBDA { return splat(decays[first + r]); });
      } else {
        start([&](int /*r*/, int n)
                  GDN_INLINE_LAMBDA { return load(decays + column + n * kLanes); });
      }
      accumulate<1, kPitch>(sums, along_rows + first, along_columns, kPitch, tokens);
      store_block(sums, to.row(first) + column, to.pitch);
    };
    for_each_block<kProductRows, 2>(0, key_major ? buffers.tile.key_dim : buffers.tile.columns,
                                    update_block);
  }

 private:
  IoBuffers& buffers_;
  ConstRows reads_ = nullptr, writes_ = nullptr;
  const float* decay_ = nullptr;
  int written_tokens_ = 0;
};

}  // namespace gdn::cpu::GDN_ISA
