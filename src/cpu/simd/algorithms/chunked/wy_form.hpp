// The operands of the chunk form for a tile of a chain: all that does not depend on the state.
// Decays are only ever multiplied, so a gate of any size is safe. docs/algorithms.md derives it.
#pragma once

#include "cpu/simd/algorithms/chunked/substitution.hpp"

namespace gdn::cpu::GDN_ISA {

constexpr int kChunkPairs = kChunkTokens * (kChunkTokens + 1) / 2;

class WyForm {
 public:
  struct alignas(64) Buffers {
    float decayed[2 * kChunkTokens][kPitch];  // key_query times the decay since the incoming state
    float carried[kChunkTokens][kPitch];      // each k times the decay up to a later token
    float total_decay[kPitch];
    Vec partial_products[padded(2 * kChunkPairs)];
    Coupling products[padded(2 * kChunkPairs) / 2];  // before any scalar decay; shared by a group
    Coupling couplings[kChunkPairs];
  };

  WyForm(const Options& options, Tile& tile, Buffers& buffers)
      : per_channel_(options.per_channel_gate), buffers_(buffers), tile_(tile) {}

  // With a scalar gate the products of q and k serve every head of the group.
  void prepare_keys() const {
    if (!per_channel_) multiply_pairs<false>(buffers_.products);
  }

  // Applies one head's gates, and returns the rows that read its state.
  ConstRows decayed_reads() {
    if (per_channel_) {
      multiply_pairs<true>(buffers_.products);
      decay_rows();
    } else {
      decay_products();
    }
    return per_channel_ ? buffers_.decayed : tile_.key_query;
  }

  // Right after decayed_reads, which with a per-channel gate has carried the keys that far already.
  template <class Products>
  void pack_writes_of_tile(Products& products) const {
    if (!per_channel_) carry_keys(tile_.tokens);
    products.pack_writes(buffers_.carried, buffers_.total_decay, tile_.tokens);
  }

  // For the state after the tile's first `tokens` tokens.
  template <class Products>
  void pack_writes(Products& products, int tokens) const {
    carry_keys(tokens);
    products.pack_writes(buffers_.carried, buffers_.total_decay, tokens);
  }

  // Makes token t's u and o of what its two rows have read from the incoming state.
  template <int N>
  GDN_INLINE void solve(int t, Vec (&recalled)[N], Vec (&output)[N], int column) const {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      recalled[n] *= since_start_[t];
      output[n] *= since_start_[t];
    }
    const Coupling* couplings = per_channel_ ? buffers_.products : buffers_.couplings;
    const auto u = [&](int s) { return tile_.u[s]; };
    GDN_ISA::solve(t, recalled, output, Earlier<decltype(u)>{couplings + pair(t, 0), t, u}, column,
                   tile_);
  }

 private:
  // Where token t's coupling to token s <= t is.
  static constexpr int pair(int t, int s) { return t * (t + 1) / 2 + s; }

  // k_t . k_s and q_t . k_s for s <= t. A per-channel decay belongs inside these sums, so each k_s
  // is then carried along from token to token.
  template <bool Decay>
  void multiply_pairs(Coupling* products) const {
    const int key_dim = tile_.key_dim;
    Vec* partial = buffers_.partial_products;
    for (int t = 0; t < tile_.tokens; ++t) {
      const auto multiply = [&]<int Count, bool Carry>(Block<Count>, int first,
                                                       std::bool_constant<Carry>) {
        Vec sums[Count][2] = {};
        for (int i = 0; i < key_dim; i += kLanes) {
          const Vec key = load(tile_.key(t) + i);
          const Vec query = load(tile_.query(t) + i);
          GDN_UNROLL
          for (int s = 0; s < Count; ++s) {
            Vec earlier = Carry ? load(buffers_.carried[first + s] + i) * load(tile_.decay[t] + i)
                                : load(tile_.key(first + s) + i);
            if constexpr (Decay) store(buffers_.carried[first + s] + i, earlier);
            sums[s][0] = fma(key, earlier, sums[s][0]);
            sums[s][1] = fma(query, earlier, sums[s][1]);
          }
        }
        store_block(sums, reinterpret_cast<float*>(partial + 2 * pair(t, first)), 2 * kLanes);
      };
      for_each_block<4>(0, Decay ? t : t + 1, [&](auto count, int first) {
        multiply(count, first, std::bool_constant<Decay>());
      });
      if constexpr (Decay) multiply(Block<1>(), t, std::false_type());
    }

    const int sums = 2 * pair(tile_.tokens, 0);
    for (int i = sums; i < padded(sums); ++i) partial[i] = Vec{};
    for (int i = 0; i < sums; i += kLanes) store(&products[i / 2].key, sum_each(partial + i));
  }

  // A scalar decay scales the shared products, and the rows after their projection.
  void decay_products() {
    for (int t = 0; t < tile_.tokens; ++t) {
      float decay = 1;
      for (int s = t; s >= 0; --s) {
        const Coupling product = buffers_.products[pair(t, s)];
        buffers_.couplings[pair(t, s)] = {decay * product.key, decay * product.query};
        decay *= tile_.decay[s][0];
      }
      since_start_[t] = decay;
    }
  }

  // A per-channel decay scales the rows before it.
  void decay_rows() {
    const int tokens = tile_.tokens;
    for (int i = 0; i < tile_.key_dim; i += kLanes) {
      Vec decay = splat(1);
      for (int t = 0; t < tokens; ++t) {
        decay *= load(tile_.decay[t] + i);
        store(buffers_.decayed[2 * t] + i, decay * load(tile_.key(t) + i));
        store(buffers_.decayed[2 * t + 1] + i, decay * load(tile_.query(t) + i));
      }
      store(buffers_.total_decay + i, decay);
    }
    std::fill_n(since_start_, tokens, 1.0F);
  }

  // Decays each k to the end of the first `tokens` tokens. For a per-channel gate the factors come
  // in the order of multiply_pairs, so asking for a snapshot changes no bit of the state.
  void carry_keys(int tokens) const {
    const int key_dim = tile_.key_dim;
    if (!per_channel_) {
      float decay = 1;
      for (int s = tokens - 1; s >= 0; --s) {
        scale_row(buffers_.carried[s], tile_.key(s), decay, key_dim);
        decay *= tile_.decay[s][0];
      }
      fill_row(buffers_.total_decay, key_dim, decay);
      return;
    }
    fill_row(buffers_.total_decay, key_dim, 1);
    for (int t = 0; t < tokens; ++t) {
      for (int s = 0; s < t; ++s) {
        multiply_rows(buffers_.carried[s], buffers_.carried[s], tile_.decay[t], key_dim);
      }
      copy_row(buffers_.carried[t], tile_.key(t), key_dim);
      multiply_rows(buffers_.total_decay, buffers_.total_decay, tile_.decay[t], key_dim);
    }
  }

  bool per_channel_;
  Buffers& buffers_;
  Tile& tile_;
  float since_start_[kChunkTokens] = {};  // the factor that a token's reads still lack
};

}  // namespace gdn::cpu::GDN_ISA
