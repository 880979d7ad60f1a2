// One pass of the recurrent algorithm over some columns of a state, in each layout.
// A pass applies a token if Apply, and if Recall reads what the next token's k and q recall from
// the result, so within a tile a token costs one pass and not two.
#pragma once

#include "cpu/simd/io/states.hpp"

namespace gdn::cpu::GDN_ISA {

// The one formula for a token's effect on the state; a commit uses it too.
GDN_INLINE Vec advance_element(Vec state, Vec decay, Vec key, Vec u) {
  return fma(key, u, decay * state);
}

struct Pass {
  State from, to;
  int key_dim;
  const float *decay, *key;       // by key channel
  const float (*probes)[kPitch];  // likewise: the next token's decayed k and q
  const float* u;                 // by column
  float (*recalled)[kPitch];      // likewise: what the two probes read
};

// What a pass needs to know of some key channels.
template <bool Apply, bool Recall>
struct KeyTerms {
  Vec decay, key, key_probe, query_probe;

  template <class Read>
  GDN_INLINE void read(const Pass& pass, int k, const Read& read_from) {
    if constexpr (Apply) {
      decay = read_from(pass.decay + k);
      key = read_from(pass.key + k);
    }
    if constexpr (Recall) {
      key_probe = read_from(pass.probes[0] + k);
      query_probe = read_from(pass.probes[1] + k);
    }
  }

  GDN_INLINE void visit(const float* from, float* to, Vec u, Vec& by_key, Vec& by_query) const {
    Vec state = load(from);
    if constexpr (Apply) {
      state = advance_element(state, decay, key, u);
      store(to, state);
    }
    if constexpr (Recall) {
      by_key = fma(key_probe, state, by_key);
      by_query = fma(query_probe, state, by_query);
    }
  }

  // A step makes at least two passes, so none needs to fetch more than half of what it reads.
  static constexpr int kVectorsPerFetch = kCacheLine / sizeof(Vec) * (Apply && Recall ? 4 : 2);
};

// Layout kv: vectors run along the columns, so each lane sums its own column.
template <int N>
struct KeyMajorSweep {
  template <bool Apply, bool Recall>
  [[gnu::noinline]] static void run(const Pass& arguments, int column, Prefetcher& prefetcher) {
    using Terms = KeyTerms<Apply, Recall>;
    const Pass pass = arguments;  // a copy, which stores to the state cannot alias
    PrefetchCursor ahead = prefetcher.cursor(pass.key_dim * N, pass.key_dim);
    Vec u[N];
    Vec by_key[N] = {};
    Vec by_query[N] = {};
    GDN_UNROLL
    for (int n = 0; n < N; ++n) u[n] = Apply ? load(pass.u + column + n * kLanes) : Vec{};

    // With no sums to keep in order, it starts on the rows that the last pass left in cache.
    constexpr int kStep = Recall ? 1 : -1;
    const int first = Recall ? 0 : pass.key_dim - 1;
    const float* from = pass.from.row(first) + column;
    float* to = pass.to.row(first) + column;
    for (int k = first;; k += kStep, from += kStep * pass.from.pitch, to += kStep * pass.to.pitch) {
      Terms terms;
      terms.read(pass, k, [&](const float* x) { return splat(*x); });
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        ahead.with_vector<N, Terms::kVectorsPerFetch>(n);
        terms.visit(from + n * kLanes, to + n * kLanes, u[n], by_key[n], by_query[n]);
      }
      if (k == (Recall ? pass.key_dim - 1 : 0)) break;
    }
    GDN_UNROLL
    for (int n = 0; Recall && n < N; ++n) {
      store(pass.recalled[0] + column + n * kLanes, by_key[n]);
      store(pass.recalled[1] + column + n * kLanes, by_query[n]);
    }
  }
};

// Layout vk: vectors run along the keys, so each column's lanes are added up at the end.
template <int N>
struct ValueMajorSweep {
  static constexpr int kColumns = N * kLanes;

  template <bool Apply, bool Recall>
  [[gnu::noinline]] static void run(const Pass& arguments, int column, Prefetcher& prefetcher) {
    using Terms = KeyTerms<Apply, Recall>;
    constexpr int kKeyVectors = Apply && Recall ? kSweepVectors : kDecodeVectors;
    const Pass pass = arguments;
    Vec by_keys[kColumns];
    Vec by_queries[kColumns];
    for_each_span<kKeyVectors>(pass.key_dim, [&]<int Keys>(Block<Keys>, int k) GDN_INLINE_LAMBDA {
      PrefetchCursor ahead = prefetcher.cursor(kColumns * Keys, kColumns);
      Terms terms[Keys];
      GDN_UNROLL
      for (int n = 0; n < Keys; ++n)
        terms[n].read(pass, k + n * kLanes, [&](const float* x) { return load(x); });

      const float* from = pass.from.row(column) + k;
      float* to = pass.to.row(column) + k;
      for (int j = 0; j < kColumns; ++j, from += pass.from.pitch, to += pass.to.pitch) {
        const Vec u = Apply ? splat(pass.u[column + j]) : Vec{};
        Vec by_key = Recall && k > 0 ? by_keys[j] : Vec{};
        Vec by_query = Recall && k > 0 ? by_queries[j] : Vec{};
        GDN_UNROLL
        for (int n = 0; n < Keys; ++n) {
          ahead.with_vector<Keys, Terms::kVectorsPerFetch>(n);
          terms[n].visit(from + n * kLanes, to + n * kLanes, u, by_key, by_query);
        }
        if constexpr (Recall) {
          by_keys[j] = by_key;
          by_queries[j] = by_query;
        }
      }
    });
    for (int j = 0; Recall && j < kColumns; j += kLanes) {
      store(pass.recalled[0] + column + j, sum_each(by_keys + j));
      store(pass.recalled[1] + column + j, sum_each(by_queries + j));
    }
  }
};

}  // namespace gdn::cpu::GDN_ISA
