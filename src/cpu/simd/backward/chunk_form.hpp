// The chunk form forwards and backwards, on chunks that are filled up with tokens that do nothing.
// Decays and betas are only ever multiplied. ALGORITHMS.md derives it.
#pragma once

#include "cpu/simd/algorithms/chunked/couplings.hpp"
#include "cpu/simd/backward/products.hpp"

namespace gdn::cpu::GDN_ISA {

// What is kept of a chunk between the way forwards and the way back.
struct alignas(64) Chunk {
  float key_query[2 * kChunkTokens][kPitch];
  float decay[kChunkTokens][kPitch];
  float u[kChunkTokens][kPitch];
  Matrix residual;  // v less what k recalls, so that u is beta times it
  float beta[kChunkTokens];
  Coupling products[pair(kChunkTokens, 0)];  // with a scalar gate: before any decay
  Coupling couplings[pair(kChunkTokens, 0)];
};

// A chunk's gradients, of the values in the tile and not yet of the caller's.
struct alignas(64) ChunkGradients {
  // What each token's k and q add to the gradient of the state, in turn: -d_v and d_o.
  float errors[2 * kChunkTokens][kPitch];
  float d_v[kChunkTokens][kPitch];
  float d_log_decay[kChunkTokens][kPitch];
  float d_beta[padded(kChunkTokens)];

  float* d_o(int t) { return errors[2 * t + 1]; }
};

class BackwardForm {
 public:
  static constexpr int kTokens = kChunkTokens;

  struct alignas(64) Buffers {
    float decayed[2 * kTokens][kPitch];  // rows times the decay since the chunk's start
    float carried[kTokens][kPitch];      // each k times the decay up to its end
    float total_decay[kPitch];
    float recalled[2 * kTokens][kPitch];  // what rows have read from a state
    float passed_on[kTokens][kPitch];     // the outgoing gradient times each u
    float overlap[kPitch];                // the outgoing gradient times the incoming state
    PairProducts<kTokens> pairs;
    PackedRows<kTokens> packed_u;
    PackedRows<2 * kTokens> packed_errors;
  };

  // Its work on each element of the state, in multiply-adds.
  static constexpr int kForwardWork = 2 * kTokens, kBackwardWork = 3 * kTokens;

  BackwardForm(const Options& options, IoBuffers& io, Buffers& buffers)
      : per_channel_(options.per_channel_gate),
        tile_(io.tile),
        prefetcher_(io.prefetcher),
        buffers_(buffers) {}

  // Copies what a group's heads share from the tile. Without its queries, a chunk keeps stale ones,
  // which no residual and no state depends on.
  void take_keys(Chunk& chunk, bool with_queries) const {
    for (int row = 0; row < 2 * kTokens; row += with_queries ? 1 : 2) {
      row < 2 * tile_.tokens ? copy_row(chunk.key_query[row], tile_.key_query[row], tile_.key_dim)
                             : fill_row(chunk.key_query[row], tile_.key_dim, 0);
    }
    if (!per_channel_) multiply_pairs<false>(chunk, chunk.products);
  }

  void take_gates(Chunk& chunk) const {
    const int width = per_channel_ ? tile_.key_dim : 1;
    for (int t = 0; t < kTokens; ++t) {
      const bool real = t < tile_.tokens;
      real ? copy_row(chunk.decay[t], tile_.decay[t], width) : fill_row(chunk.decay[t], width, 1);
      chunk.beta[t] = real ? tile_.beta[t] : 0;
      if (!per_channel_) apply_scalar_decays(t, chunk.products, chunk.decay, chunk.couplings);
    }
    if (per_channel_) multiply_pairs<true>(chunk, chunk.couplings);
  }

  // Finds each residual and u from the tile's values, and the state after the chunk unless `to` is
  // null.
  void forwards(Chunk& chunk, State from, State to) const {
    decay_rows<false>(chunk);
    const Updates updates{buffers_.total_decay, buffers_.carried, chunk.u, kTokens};
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int j) {
      project_span<N>(buffers_.decayed, from, tile_.key_dim, j, buffers_.recalled, prefetcher_);
      for (int t = 0; t < kTokens; ++t) {
        VecArray<N> read = VecArray<N>::load(buffers_.recalled[t] + j);
        for (int s = 0; s < t; ++s) {
          read = fma(VecArray<N>::load(chunk.u[s] + j), chunk.couplings[pair(t, s)].key, read);
        }
        const VecArray<N> residual =
            t < tile_.tokens ? VecArray<N>::load(tile_.value.row(t) + j) - read : 0;
        residual.store(chunk.residual.row(t) + j);
        (residual * chunk.beta[t]).store(chunk.u[t] + j);
      }
      if (to.data != nullptr) update_span<N>(updates, from, to, tile_.key_dim, j, prefetcher_);
    });
  }

  // The same from residuals that are known, which is half the work.
  void replay(Chunk& chunk, State from, State to) const {
    for (int t = 0; t < kTokens; ++t) {
      scale_row(chunk.u[t], chunk.residual.row(t), chunk.beta[t], tile_.columns);
    }
    if (to.data == nullptr) return;
    decay_rows<false>(chunk);
    const Updates updates{buffers_.total_decay, buffers_.carried, chunk.u, kTokens};
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int j) {
      update_span<N>(updates, from, to, tile_.key_dim, j, prefetcher_);
    });
  }

  // Finds each d_v by substitution from the last token on, and from the gradient of the state after
  // the chunk that of the state before it.
  void backwards(const Chunk& chunk, State after, State before, ChunkGradients& gradients) const {
    decay_rows<true>(chunk);
    const Rows d_u = buffers_.recalled;
    const Updates updates{buffers_.total_decay, buffers_.decayed, gradients.errors, 2 * kTokens};
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int j) {
      project_span<N>(buffers_.carried, after, tile_.key_dim, j, d_u, prefetcher_);
      const auto error = [&](int row) GDN_INLINE_LAMBDA {
        return VecArray<N>::load(gradients.errors[row] + j);
      };
      for (int s = kTokens - 1; s >= 0; --s) {
        VecArray<N> of_keys = VecArray<N>::load(d_u[s] + j);
        VecArray<N> of_queries = error(2 * s + 1) * chunk.couplings[pair(s, s)].query;
        for (int t = kTokens - 1; t > s; --t) {
          of_keys = fma(error(2 * t), chunk.couplings[pair(t, s)].key, of_keys);
          of_queries = fma(error(2 * t + 1), chunk.couplings[pair(t, s)].query, of_queries);
        }
        const VecArray<N> total = of_keys + of_queries;
        total.store(d_u[s] + j);
        (total * chunk.beta[s]).store(gradients.d_v[s] + j);
        (total * -chunk.beta[s]).store(gradients.errors[2 * s] + j);
      }
      update_span<N>(updates, after, before, tile_.key_dim, j, prefetcher_);
    });
  }

  // After `backwards`: the gradients that sum over all columns. Those of k and q are added to
  // `d_key_query`.
  void differentiate(const Chunk& chunk, State incoming, State d_outgoing,
                     ChunkGradients& gradients, Rows d_key_query) const {
    const int columns = tile_.columns;
    for (int t = 0; t < kTokens; ++t) {
      gradients.d_beta[t] = dot(buffers_.recalled[t], chunk.residual.row(t), columns);
    }
    buffers_.pairs.multiply<false, 1>(gradients.errors, chunk.u, nullptr, kTokens, columns,
                                      prefetcher_);
    buffers_.packed_u.pack(chunk.u, columns);
    buffers_.packed_errors.pack(gradients.errors, columns);
    for (int first = 0; first < tile_.key_dim; first += kLanes) {
      for (int key = first; key < first + kLanes; key += PackedRows<kTokens>::kKeys) {
        prefetcher_.advance(3 * kTokens * PackedRows<kTokens>::kKeys * columns / kLanes);
        buffers_.packed_u.multiply(d_outgoing, key, columns, buffers_.passed_on);
        buffers_.packed_errors.multiply(incoming, key, columns, buffers_.recalled);
      }
      store(buffers_.overlap + first, dot_states(incoming, d_outgoing, first, columns));
    }
    for_each_span<2>(tile_.key_dim, [&]<int N>(Block<N>, int i) GDN_INLINE_LAMBDA {
      differentiate_channels<N>(chunk, i, gradients, d_key_query);
    });
  }

 private:
  // A scalar gate has only the first vector of its rows.
  [[nodiscard]] GDN_INLINE Vec decay_at(const Chunk& chunk, int t, int i) const {
    return load(chunk.decay[t] + (per_channel_ ? i : 0));
  }

  template <bool Decay>
  void multiply_pairs(const Chunk& chunk, Coupling* to) const {
    buffers_.pairs.multiply<Decay, 2>(chunk.key_query, chunk.key_query, chunk.decay, kTokens,
                                      tile_.key_dim, prefetcher_);
    std::copy_n(buffers_.pairs.products, pair(kTokens, 0), to);
  }

  // `decayed` gets each k, or each k and q in turn.
  template <bool WithQueries>
  void decay_rows(const Chunk& chunk) const {
    for (int i = 0; i < tile_.key_dim; i += kLanes) {
      Vec since_start = splat(1);
      Vec until_end = splat(1);
      for (int t = 0, s = kTokens - 1; t < kTokens; ++t, --s) {
        since_start *= decay_at(chunk, t, i);
        store(buffers_.decayed[WithQueries ? 2 * t : t] + i,
              since_start * load(chunk.key_query[2 * t] + i));
        if constexpr (WithQueries) {
          store(buffers_.decayed[2 * t + 1] + i,
                since_start * load(chunk.key_query[2 * t + 1] + i));
        }
        store(buffers_.carried[s] + i, until_end * load(chunk.key_query[2 * s] + i));
        until_end *= decay_at(chunk, s, i);
      }
      store(buffers_.total_decay + i, since_start);
    }
  }

  // Token t meets the update of each earlier token, and then the incoming state as one more. The
  // gradient of a decay is the sum over all such meetings that span it, so no term ever cancels.
  template <int N>
  GDN_INLINE void differentiate_channels(const Chunk& chunk, int i, ChunkGradients& gradients,
                                         Rows d_key_query) const {
    using Array = VecArray<N>;
    const auto at = [&](const float* row) GDN_INLINE_LAMBDA { return Array::load(row + i); };
    const auto decay = [&](int t) GDN_INLINE_LAMBDA {
      return Array::of([&](int n) GDN_INLINE_LAMBDA { return decay_at(chunk, t, i + n * kLanes); });
    };
    for (int t = kTokens - 1; t >= 0; --t) {
      const Array key = at(chunk.key_query[2 * t]);
      const Array query = at(chunk.key_query[2 * t + 1]);
      const Coupling* products = buffers_.pairs.of(t);
      const Array own_decay = decay(t);
      Array d_key = fma(query, products[t].query, at(buffers_.passed_on[t]));
      Array d_query = key * products[t].query;
      Array d_log = 0;
      const auto meet = [&](const Array& weight, const Array& of_key, const Array& of_query,
                            float* passed_on) GDN_INLINE_LAMBDA {
        const Array passed = fma(key, of_key, fma(query, of_query, at(passed_on)));
        d_key = fma(weight, of_key, d_key);
        d_query = fma(weight, of_query, d_query);
        d_log = fma(weight, passed, d_log);
        (passed * own_decay).store(passed_on + i);
      };
      Array between = own_decay;
      for (int s = t - 1; s >= 0; --s) {
        meet(between * at(chunk.key_query[2 * s]), products[s].key, products[s].query,
             buffers_.passed_on[s]);
        between = between * decay(s);
      }
      meet(between, at(buffers_.recalled[2 * t]), at(buffers_.recalled[2 * t + 1]),
           buffers_.overlap);
      (at(d_key_query[2 * t]) + d_key).store(d_key_query[2 * t] + i);
      (at(d_key_query[2 * t + 1]) + d_query).store(d_key_query[2 * t + 1] + i);
      d_log.store(gradients.d_log_decay[t] + i);
    }
  }

  bool per_channel_;
  Tile& tile_;
  Prefetcher& prefetcher_;
  Buffers& buffers_;
};

}  // namespace gdn::cpu::GDN_ISA
