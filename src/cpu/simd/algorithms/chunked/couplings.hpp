// k_t . k_s and q_t . k_s for every s <= t of a tile, in fp32.
#pragma once

#include "cpu/simd/algorithms/chunked/substitution.hpp"

namespace gdn::cpu::GDN_ISA {

// Where token t's coupling to token s <= t is.
constexpr int pair(int t, int s) { return t * (t + 1) / 2 + s; }

// Calls body(s, decay) with a scalar gate's decay from after token s to the end of `tokens` tokens.
// Returns the decay over all of them.
template <class Body>
GDN_INLINE float for_each_decay_to_end(ConstRows decays, int tokens, Body body) {
  float decay = 1;
  for (int s = tokens - 1; s >= 0; --s) {
    body(s, decay);
    decay *= decays[s][0];
  }
  return decay;
}

// Token t's products times a scalar gate's decays in between. Returns the decay since the start.
GDN_INLINE float apply_scalar_decays(int t, const Coupling* products, ConstRows decays,
                                     Coupling* couplings) {
  return for_each_decay_to_end(decays, t + 1, [&](int s, float decay) {
    const Coupling product = products[pair(t, s)];
    couplings[pair(t, s)] = {decay * product.key, decay * product.query};
  });
}

template <int Tokens>
struct alignas(64) PairProducts {
  // Sums that wait to have their lanes added up: all of a short chunk.
  static constexpr int kPending = padded(2 * pair(kChunkTokens, 0));

  float carried[Tokens][kPitch];  // each k times the decay up to a later token
  Vec partial[kPending];
  Coupling products[pair(Tokens, 0) + kLanes];  // with room for whole vectors at the end

  [[nodiscard]] Coupling* of(int t) { return products + pair(t, 0); }

  // A per-channel decay belongs inside these sums, so each k_s is then carried along from token to
  // token.
  template <bool Decay>
  void multiply(Tile& tile, Prefetcher& prefetcher) {
    multiply<Decay, 2>(tile.key_query, tile.key_query, tile.decay, tile.tokens, tile.key_dim,
                       prefetcher);
  }

  // Any two rows of each token t in place of its k and q, and row Step s of `keys` for k_s.
  template <bool Decay, int Step>
  void multiply(ConstRows rows, ConstRows keys, ConstRows decays, int tokens, int key_dim,
                Prefetcher& prefetcher) {
    int oldest = 0;  // the first token whose sums are pending
    for (int t = 0; t < tokens; ++t) {
      if (2 * (pair(t + 1, 0) - pair(oldest, 0)) > kPending) add_up(std::exchange(oldest, t), t);
      Vec* own = partial + 2 * (pair(t, 0) - pair(oldest, 0));
      const auto meet = [&]<int Count, bool Carry>(Block<Count>, int first,
                                                   std::bool_constant<Carry>) {
        if constexpr (Carry) prefetcher.trickle(Count * key_dim / 128);
        Vec sums[Count][2] = {};
        for (int i = 0; i < key_dim; i += kLanes) {
          const Vec key = load(rows[2 * t] + i);
          const Vec query = load(rows[2 * t + 1] + i);
          const Vec decay = Carry ? load(decays[t] + i) : Vec{};
          GDN_UNROLL
          for (int s = 0; s < Count; ++s) {
            Vec earlier =
                Carry ? load(carried[first + s] + i) * decay : load(keys[Step * (first + s)] + i);
            if constexpr (Decay) store(carried[first + s] + i, earlier);
            sums[s][0] = fma(key, earlier, sums[s][0]);
            sums[s][1] = fma(query, earlier, sums[s][1]);
          }
        }
        store_block(sums, reinterpret_cast<float*>(own + 2 * first), 2 * kLanes);
      };
      for_each_block<4>(0, Decay ? t : t + 1, [&](auto count, int first) {
        meet(count, first, std::bool_constant<Decay>());
      });
      if constexpr (Decay) meet(Block<1>(), t, std::false_type());
    }
    add_up(oldest, tokens);
  }

 private:
  void add_up(int first, int end) {
    const int sums = 2 * (pair(end, 0) - pair(first, 0));
    for (int i = sums; i < padded(sums); ++i) partial[i] = Vec{};
    for (int i = 0; i < sums; i += kLanes) store(&of(first)[i / 2].key, sum_each(partial + i));
  }
};

}  // namespace gdn::cpu::GDN_ISA
