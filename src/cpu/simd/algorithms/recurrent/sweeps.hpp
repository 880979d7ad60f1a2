// One pass of the recurrent algorithm over some columns of a state, in each layout.
// A pass applies a token if Apply, and if Recall reads what the next token's k and q recall from
// the result, so within a tile a token costs one pass and not two.
#pragma once

#include "cpu/simd/algorithms/recurrent/state_formats.hpp"
#include "cpu/simd/io/states.hpp"

namespace gdn::cpu::GDN_ISA {

// The one formula for a token's effect on the state; a commit uses it too.
GDN_INLINE Vec advance_element(Vec state, Vec decay, Vec key, Vec u) {
  return fma(key, u, decay * state);
}

// `F` is one of state_formats.hpp.
template <class F>
struct Pass {
  // 16-bit states come in whole blocks of columns and keys, which spares code for narrower spans.
  static constexpr int kFewestVectors =
      sizeof(typename F::Element) == 2 ? kColumnBlock / kLanes : 1;

  MatrixOf<typename F::Element> from, to;
  int key_dim;
  const float *decay, *key;       // by key channel
  const float (*probes)[kPitch];  // likewise: the next token's decayed k and q
  const float* u;                 // by column
  float (*recalled)[kPitch];      // likewise: what the two probes read
};

// What a pass needs to know of some key channels.
template <class F, bool Apply, bool Recall>
struct KeyTerms {
  Vec decay, key, key_probe, query_probe;

  template <class Pass, class Read>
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

  GDN_INLINE void visit(Vec& state, Vec u, Vec& by_key, Vec& by_query) const {
    if constexpr (Apply) state = advance_element(state, decay, key, u);
    if constexpr (Recall) {
      by_key = fma(key_probe, state, by_key);
      by_query = fma(query_probe, state, by_query);
    }
  }

  // Calls body(n, state) for N vectors of a row.
  template <int N, class Element, class Body>
  GDN_INLINE static void sweep_row(const Element* from, Element* to, PrefetchCursor& ahead,
                                   const Body& body) {
    // A step makes at least two passes, so none needs to fetch more than half of what it reads.
    constexpr int kVectorsPerFetch =
        kCacheLine / (kLanes * sizeof(Element)) * (Apply && Recall ? 4 : 2);
    GDN_UNROLL
    for (int first = 0; first < N; first += F::kGroup) {
      Vec state[F::kGroup];
      F::read(from + first * kLanes, state);
      GDN_UNROLL
      for (int i = 0; i < F::kGroup; ++i) {
        ahead.with_vector<N, kVectorsPerFetch>(first + i);
        body(first + i, state[i]);
      }
      if constexpr (Apply) F::write(to + first * kLanes, state);
    }
  }
};

// Layout kv: vectors run along the columns, so each lane sums its own column.
template <int N>
struct KeyMajorSweep {
  template <bool Apply, bool Recall, class F>
  [[gnu::noinline]] static void run(const Pass<F>& arguments, int column, Prefetcher& prefetcher) {
    using Terms = KeyTerms<F, Apply, Recall>;
    const Pass<F> pass = arguments;  // a copy, which stores to the state cannot alias
    PrefetchCursor ahead = prefetcher.cursor(pass.key_dim * N, pass.key_dim);
    Vec u[N];
    Vec by_key[N] = {};
    Vec by_query[N] = {};
    GDN_UNROLL
    for (int n = 0; n < N; ++n) u[n] = Apply ? F::operand(pass.u + column, n) : Vec{};

    // With no sums to keep in order, it starts on the rows that the last pass left in cache.
    constexpr int kStep = Recall ? 1 : -1;
    const int first = Recall ? 0 : pass.key_dim - 1;
    const auto* from = pass.from.row(first) + column;
    auto* to = pass.to.row(first) + column;
    for (int k = first;; k += kStep, from += kStep * pass.from.pitch, to += kStep * pass.to.pitch) {
      Terms terms;
      terms.read(pass, k, [&](const float* x) { return splat(*x); });
      Terms::template sweep_row<N>(from, to, ahead, [&](int n, Vec& state) GDN_INLINE_LAMBDA {
        terms.visit(state, u[n], by_key[n], by_query[n]);
      });
      if (k == (Recall ? pass.key_dim - 1 : 0)) break;
    }
    GDN_UNROLL
    for (int n = 0; Recall && n < N; ++n) {
      store(pass.recalled[0] + column + n * kLanes, F::result(by_key, n));
      store(pass.recalled[1] + column + n * kLanes, F::result(by_query, n));
    }
  }
};

// Layout vk: vectors run along the keys, so each column's lanes are added up at the end.
template <int N>
struct ValueMajorSweep {
  static constexpr int kColumns = N * kLanes;

  template <bool Apply, bool Recall, class F>
  [[gnu::noinline]] static void run(const Pass<F>& arguments, int column, Prefetcher& prefetcher) {
    // The order of the lanes is that of a sum here, and so decides its bits.
    using Lanes = std::conditional_t<Recall, typename F::Ordered, F>;
    using Terms = KeyTerms<Lanes, Apply, Recall>;
    constexpr int kKeyVectors = Apply && Recall ? kSweepVectors : kDecodeVectors;
    const Pass<F> pass = arguments;
    Vec by_keys[kColumns];
    Vec by_queries[kColumns];
    for_each_span<kKeyVectors, Pass<F>::kFewestVectors>(
        pass.key_dim, [&]<int Keys>(Block<Keys>, int k) GDN_INLINE_LAMBDA {
          PrefetchCursor ahead = prefetcher.cursor(kColumns * Keys, kColumns);
          Terms terms[Keys];
          GDN_UNROLL
          for (int n = 0; n < Keys; ++n)
            terms[n].read(pass, k,
                          [&](const float* x) GDN_INLINE_LAMBDA { return Lanes::operand(x, n); });

          const auto* from = pass.from.row(column) + k;
          auto* to = pass.to.row(column) + k;
          for (int j = 0; j < kColumns; ++j, from += pass.from.pitch, to += pass.to.pitch) {
            const Vec u = Apply ? splat(pass.u[column + j]) : Vec{};
            Vec by_key = Recall && k > 0 ? by_keys[j] : Vec{};
            Vec by_query = Recall && k > 0 ? by_queries[j] : Vec{};
            Terms::template sweep_row<Keys>(from, to, ahead,
                                            [&](int n, Vec& state) GDN_INLINE_LAMBDA {
                                              terms[n].visit(state, u, by_key, by_query);
                                            });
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
