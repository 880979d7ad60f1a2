// The operands of a matrix unit, packed from fp32 rows, and the chunk form's products of them.
#pragma once

#include "cpu/simd/algorithms/matrix/pairs.hpp"
#include "cpu/simd/io/states.hpp"

namespace gdn::cpu::GDN_ISA {

constexpr int kUnitVectors = kUnitColumns / kLanes;

static_assert(kTileTokens == kUnitColumns && kTileTokens == 2 * kDepthBlock,
              "a tile's tokens are the columns of one product, and the depth of another");

// Along the keys, channel i is paired with channel i + kLanes, which takes no shuffles. Along the
// tokens, each even one is paired with the next.
class MatrixProducts {
 public:
  static constexpr int kTokens = kTileTokens;
  static constexpr int kSpanVectors = kUnitVectors;

  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : depth(round_up(options.key_dim, 2 * kDepthBlock) / 2),
          reads(arena.take<float>(2 * kTokens * depth)),
          writes(arena.take<float>(2 * depth * kDepthBlock)),
          panel(arena.take<float>(depth * kUnitColumns)),
          sums(arena.take<float>(2 * kTokens * kUnitColumns)) {}

    int depth;      // pairs along the keys
    float* reads;   // left: each token's k and q, in turn
    float* writes;  // left: for each key channel, the tokens' k
    float* panel;   // right: some columns of the state or of u, or every token's k
    float* sums;
  };

  MatrixProducts(IoBuffers& buffers, const Scratch& scratch)
      : buffers_(buffers), tile_(buffers.tile), scratch_(scratch) {}

  // Each token's k and q, in turn, as they are to meet the incoming state.
  void pack_reads(ConstRows rows) const { pack_reads<false>(rows, nullptr); }

  // The same from the tile, times each channel's decay since the incoming state.
  void pack_decayed_reads() const { pack_reads<true>(tile_.key_query, tile_.decay); }

  // Row 2 t of the result is k_t . k_s for every s, and the next row q_t . k_s.
  [[nodiscard]] Matrix multiply_reads_by_keys() const {
    const int depth = scratch_.depth;
    for (int first = 0; first < tile_.tokens; first += kLanes) {
      for (int i = 0; i < depth; i += kLanes) {
        Vec keys[kLanes];
        GDN_UNROLL
        for (int t = 0; t < kLanes; ++t) {
          const float* key = scratch_.reads + 2 * (first + t) * depth + i;
          keys[t] =
              kMultipliesBlocks ? shuffle<Runs<2, 0>>(load(key), load(key + depth)) : load(key);
        }
        transpose(keys);
        GDN_UNROLL
        for (int j = 0; j < kLanes; j += 2) {
          store_right(scratch_.panel + (i + j) * kUnitColumns + first, keys[j], keys[j + 1]);
        }
      }
    }
    return multiply_reads(0);
  }

  // What the reads take from `vectors` vectors of the state's columns.
  [[nodiscard, gnu::noinline]] Matrix multiply_reads_by_state(State state, int column,
                                                              int vectors) const {
    const int key_dim = tile_.key_dim;
    for (int i = 0; i < scratch_.depth; i += kLanes) {
      if (i % (2 * kDepthBlock) == 0) buffers_.matrix_unit->keep_awake();
      buffers_.prefetcher.advance(2 * kLanes * vectors);
      float* to = scratch_.panel + i * kUnitColumns;
      const float* from = state.row(2 * i < key_dim ? 2 * i : 0) + column;
      const int64_t pitch = state.pitch;
      // `rows` are left of the state. Both arguments are constants in the usual case.
      const auto pack = [&](const auto& rows, const auto& span) GDN_INLINE_LAMBDA {
        for (int j = 0; j < kLanes; j += 2, to += 2 * kUnitColumns, from += 2 * pitch) {
          for (int c = 0; c < span * kLanes; c += kLanes) {
            const auto row = [&](int r) GDN_INLINE_LAMBDA {
              return pairs(rows > 0 ? load(from + r * pitch + c) : Vec{},
                           rows > kLanes ? load(from + (r + kLanes) * pitch + c) : Vec{});
            };
            store_right(to + c, row(0), row(1));
          }
        }
      };
      if (2 * (i + kLanes) <= key_dim && vectors == kUnitVectors) {
        pack(Block<2 * kLanes>(), Block<kUnitVectors>());
      } else {
        pack(key_dim - 2 * i, vectors);
      }
    }
    return multiply_reads(key_dim * vectors);
  }

  // As Fp32Products::project.
  template <int N, class Finish>
  void project(State state, int column, const Finish& finish) const {
    const Matrix sums = multiply_reads_by_state(state, column, N);
    for (int t = 0; t < tile_.tokens; ++t) {
      buffers_.prefetcher.advance(2 * tile_.key_dim * N / tile_.tokens);
      auto recalled = VecArray<N>::load(sums.row(2 * t));
      auto output = VecArray<N>::load(sums.row(2 * t + 1));
      finish(t, recalled.vectors, output.vectors);
    }
  }

  // The keys of the tile's first `tokens` tokens. With a gate per channel they are decayed up to
  // the last of them, and `total_decay` gets the state's decay.
  template <bool Decay>
  void pack_writes(int tokens, float* total_decay) const {
    for (int i = 0; i < tile_.key_dim; i += kLanes) {
      Vec decay = splat(1);
      const auto carried = [&](int t) GDN_INLINE_LAMBDA {
        if (t >= tokens) return Vec{};
        if constexpr (!Decay) return load(tile_.key(t) + i);
        const Vec key = load(tile_.key(t) + i) * decay;
        decay *= load(tile_.decay[t] + i);
        return key;
      };
      for (int first = kDepthBlock - kLanes; first >= 0; first -= kLanes) {
        Vec keys[kLanes];
        GDN_UNROLL
        for (int j = 1; j <= kLanes; ++j) {
          const int t = 2 * (first + kLanes - j);
          const Vec second = carried(t + 1);
          keys[kLanes - j] = pairs(carried(t), second);
        }
        transpose(keys);
        GDN_UNROLL
        for (int j = 0; j < kLanes; j += 2) {
          store_left(scratch_.writes + (i + j) * kDepthBlock + first, kDepthBlock, keys[j],
                     keys[j + 1]);
        }
      }
      if constexpr (Decay) store(total_decay + i, decay);
    }
  }

  // to = diag(decays) from + writes^T diag(factors) u. The factors include kRoundUp.
  // `to` alone may be a vk state.
  template <int N>
  [[gnu::noinline]] void update(State from, State to, int column, bool key_major, int tokens,
                                const float* factors, const float* decays) const {
    float* const panel = scratch_.panel;
    float* const sums = scratch_.sums;
    for (int t = 0; t < kTokens; t += 4) {
      GDN_UNROLL
      for (int c = 0; c < N * kLanes; c += kLanes) {
        const auto u = [&](int s) GDN_INLINE_LAMBDA {
          return s < tokens ? load(tile_.u[s] + column + c) * factors[s] : Vec{};
        };
        store_right(panel + t / 2 * kUnitColumns + c, truncated_pairs(u(t), u(t + 1)),
                    truncated_pairs(u(t + 2), u(t + 3)));
      }
    }
    // The unit works on one block of rows while the one before is added to the state.
    const int key_dim = tile_.key_dim;
    const auto sums_of = [&](int first) { return sums + first % (2 * kRowBlock) * kUnitColumns; };
    for (int next = 0; next < key_dim + kRowBlock; next += kRowBlock) {
      if (next < key_dim) {
        buffers_.matrix_unit->multiply({scratch_.writes + next * kDepthBlock, kDepthBlock,
                                        std::min(kRowBlock, key_dim - next), panel,
                                        (tokens + 1) / 2, sums_of(next)});
        buffers_.prefetcher.advance(kRowBlock * N);
      }
      if (next == 0) continue;
      const int first = next - kRowBlock;
      const int rows = std::min(kRowBlock, key_dim - first);
      const Matrix block = {sums_of(first), kUnitColumns};
      const Matrix result = key_major ? Matrix{to.row(first) + column, to.pitch} : block;
      for (int r = 0; r < rows; ++r) {
        fma(VecArray<N>::load(from.row(first + r) + column), decays[first + r],
            VecArray<N>::load(block.row(r)))
            .store(result.row(r));
      }
      for (int c = 0; !key_major && c < N * kLanes; c += kLanes) {
        transpose_strip({block.data + c, kUnitColumns}, kLanes * kUnitColumns,
                        {to.row(column + c) + first, to.pitch}, kLanes, rows / kLanes);
      }
      buffers_.prefetcher.advance(kRowBlock * N);
    }
  }

 private:
  template <bool Decay>
  void pack_reads(ConstRows rows, ConstRows decays) const {
    const int depth = scratch_.depth;
    const int tokens = tile_.tokens;
    for (int i = 0; i < depth; i += kLanes) {
      const int channels = tile_.key_dim - 2 * i;
      Vec factors[] = {splat(kRoundUp), splat(kRoundUp)};
      float* to = scratch_.reads + i;
      for (int t = 0; t < tokens; ++t, to += 2 * depth) {
        Vec key[2] = {}, query[2] = {};
        GDN_UNROLL
        for (int half = 0; half < 2; ++half) {
          if (channels <= half * kLanes) break;
          const int channel = 2 * i + half * kLanes;
          if constexpr (Decay) factors[half] *= load(decays[t] + channel);
          key[half] = load(rows[2 * t] + channel) * factors[half];
          query[half] = load(rows[2 * t + 1] + channel) * factors[half];
        }
        store_left(to, depth, truncated_pairs(key[0], key[1]), truncated_pairs(query[0], query[1]));
      }
    }
  }

  [[nodiscard]] Matrix multiply_reads(int work) const {
    const int rows = 2 * tile_.tokens, depth = scratch_.depth;
    for (int first = 0; first < rows; first += kRowBlock) {
      const int count = std::min(kRowBlock, rows - first);
      buffers_.matrix_unit->multiply({scratch_.reads + first * depth, depth, count, scratch_.panel,
                                      depth, scratch_.sums + first * kUnitColumns});
      buffers_.prefetcher.advance(work * count / rows);
    }
    return {scratch_.sums, kUnitColumns};
  }

  IoBuffers& buffers_;
  Tile& tile_;
  Scratch scratch_;
};

}  // namespace gdn::cpu::GDN_ISA
