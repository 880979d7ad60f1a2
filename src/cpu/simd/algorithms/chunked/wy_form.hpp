// The operands of the chunk form for a tile of a chain: all that does not depend on the state.
// Decays are only ever multiplied, so a gate of any size is safe. ALGORITHMS.md derives it.
#pragma once

#include "cpu/simd/algorithms/chunked/couplings.hpp"
#include "cpu/simd/algorithms/chunked/products.hpp"

namespace gdn::cpu::GDN_ISA {

class WyForm {
 public:
  struct alignas(64) Buffers {
    float decayed[2 * kChunkTokens][kPitch];  // key_query times the decay since the incoming state
    float total_decay[kPitch];
    PairProducts<kChunkTokens> pairs;  // before any scalar decay; shared by a group
    Coupling couplings[pair(kChunkTokens, 0)];
  };

  WyForm(const Options& options, IoBuffers& io, Buffers& buffers)
      : per_channel_(options.per_channel_gate),
        buffers_(buffers),
        tile_(io.tile),
        prefetcher_(io.prefetcher) {}

  // With a scalar gate the products of q and k serve every head of the group.
  void prepare_keys() const {
    if (!per_channel_) buffers_.pairs.multiply<false>(tile_, prefetcher_);
  }

  // Applies one head's gates, and returns the rows that read its state.
  ConstRows decayed_reads() {
    if (per_channel_) {
      buffers_.pairs.multiply<true>(tile_, prefetcher_);
      decay_rows();
    } else {
      decay_products();
    }
    return per_channel_ ? buffers_.decayed : tile_.key_query;
  }

  // Right after decayed_reads, which with a per-channel gate has carried the keys that far already.
  void pack_writes_of_tile(Fp32Products& products) const {
    if (!per_channel_) carry_keys(tile_.tokens);
    products.pack_writes(buffers_.pairs.carried, buffers_.total_decay, tile_.tokens);
  }

  // For the state after the tile's first `tokens` tokens.
  void pack_writes(Fp32Products& products, int tokens) const {
    carry_keys(tokens);
    products.pack_writes(buffers_.pairs.carried, buffers_.total_decay, tokens);
  }

  // Makes token t's u and o of what its two rows have read from the incoming state.
  template <int N>
  GDN_INLINE void solve(int t, Vec (&recalled)[N], Vec (&output)[N], int column) const {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      recalled[n] *= since_start_[t];
      output[n] *= since_start_[t];
    }
    const Coupling* couplings = per_channel_ ? buffers_.pairs.products : buffers_.couplings;
    const auto u = [&](int s) { return tile_.u[s]; };
    GDN_ISA::solve(t, recalled, output, Earlier<decltype(u)>{couplings + pair(t, 0), t, u}, column,
                   tile_);
  }

 private:
  // A scalar decay scales the shared products, and the rows after their projection.
  void decay_products() {
    for (int t = 0; t < tile_.tokens; ++t) {
      since_start_[t] =
          apply_scalar_decays(t, buffers_.pairs.products, tile_.decay, buffers_.couplings);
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
  // in the order of PairProducts, so asking for a snapshot changes no bit of the state.
  void carry_keys(int tokens) const {
    const int key_dim = tile_.key_dim;
    if (!per_channel_) {
      const float total = for_each_decay_to_end(tile_.decay, tokens, [&](int s, float decay) {
        scale_row(buffers_.pairs.carried[s], tile_.key(s), decay, key_dim);
      });
      fill_row(buffers_.total_decay, key_dim, total);
      return;
    }
    fill_row(buffers_.total_decay, key_dim, 1);
    for (int t = 0; t < tokens; ++t) {
      for (int s = 0; s < t; ++s) {
        multiply_rows(buffers_.pairs.carried[s], buffers_.pairs.carried[s], tile_.decay[t],
                      key_dim);
      }
      copy_row(buffers_.pairs.carried[t], tile_.key(t), key_dim);
      multiply_rows(buffers_.total_decay, buffers_.total_decay, tile_.decay[t], key_dim);
    }
  }

  bool per_channel_;
  Buffers& buffers_;
  Tile& tile_;
  Prefetcher& prefetcher_;
  float since_start_[kChunkTokens] = {};  // the factor that a token's reads still lack
};

}  // namespace gdn::cpu::GDN_ISA
