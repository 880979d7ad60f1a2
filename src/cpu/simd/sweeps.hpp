// One pass of the recurrent algorithm over some columns of a state, in each layout.
// A pass applies a token if Apply, and if Recall reads what the next token recalls from the result,
// so within a tile a token costs one pass and not two.
#pragma once

#include "cpu/simd/states.hpp"

namespace gdn::cpu::GDN_ISA {

// The one formula for a token's effect on the state; a commit uses it too.
GDN_INLINE Vec advance_element(Vec state, Vec decay, Vec key, Vec u) {
  return fma(key, u, decay * state);
}

struct Pass {
  State from, to;
  int key_dim;
  const float *decay, *key, *query, *next_probe;  // by key channel
  const float* u;                                 // by column, as are the two results
  float *output, *recalled;
};

// What a pass needs to know of some key channels.
template <bool Apply, bool Recall>
struct KeyTerms {
  Vec decay, key, query, probe;

  template <class Read>
  GDN_INLINE void read(const Pass& pass, int k, const Read& read_from) {
    if constexpr (Apply) {
      decay = read_from(pass.decay + k);
      key = read_from(pass.key + k);
      query = read_from(pass.query + k);
    }
    if constexpr (Recall) probe = read_from(pass.next_probe + k);
  }

  GDN_INLINE void visit(const float* from, float* to, Vec u, Vec& output, Vec& recalled) const {
    Vec state = load(from);
    if constexpr (Apply) {
      state = advance_element(state, decay, key, u);
      store(to, state);
      output = fma(query, state, output);
    }
    if constexpr (Recall) recalled = fma(probe, state, recalled);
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
    Trickle ahead = prefetcher.trickle(pass.key_dim * N, pass.key_dim);
    Vec u[N];
    Vec output[N] = {};
    Vec recalled[N] = {};
    GDN_UNROLL
    for (int n = 0; n < N; ++n) u[n] = Apply ? load(pass.u + column + n * kLanes) : Vec{};

    const float* from = pass.from.data + column;
    float* to = pass.to.data + column;
    for (int k = 0; k < pass.key_dim; ++k, from += pass.from.pitch, to += pass.to.pitch) {
      Terms terms;
      terms.read(pass, k, [&](const float* x) { return splat(*x); });
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        ahead.with_vector<N, Terms::kVectorsPerFetch>(n);
        terms.visit(from + n * kLanes, to + n * kLanes, u[n], output[n], recalled[n]);
      }
    }
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      if constexpr (Apply) store(pass.output + column + n * kLanes, output[n]);
      if constexpr (Recall) store(pass.recalled + column + n * kLanes, recalled[n]);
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
    Vec outputs[kColumns];
    Vec recalls[kColumns];
    for_each_span<kKeyVectors>(pass.key_dim, [&]<int Keys>(Block<Keys>, int k) GDN_INLINE_LAMBDA {
      Trickle ahead = prefetcher.trickle(kColumns * Keys, kColumns);
      Terms terms[Keys];
      GDN_UNROLL
      for (int n = 0; n < Keys; ++n)
        terms[n].read(pass, k + n * kLanes, [&](const float* x) { return load(x); });

      const float* from = pass.from.row(column) + k;
      float* to = pass.to.row(column) + k;
      for (int j = 0; j < kColumns; ++j, from += pass.from.pitch, to += pass.to.pitch) {
        const Vec u = Apply ? splat(pass.u[column + j]) : Vec{};
        Vec output = Apply && k > 0 ? outputs[j] : Vec{};
        Vec recalled = Recall && k > 0 ? recalls[j] : Vec{};
        GDN_UNROLL
        for (int n = 0; n < Keys; ++n) {
          ahead.with_vector<Keys, Terms::kVectorsPerFetch>(n);
          terms[n].visit(from + n * kLanes, to + n * kLanes, u, output, recalled);
        }
        if constexpr (Apply) outputs[j] = output;
        if constexpr (Recall) recalls[j] = recalled;
      }
    });
    for (int j = 0; j < kColumns; j += kLanes) {
      if constexpr (Apply) store(pass.output + column + j, sum_each(outputs + j));
      if constexpr (Recall) store(pass.recalled + column + j, sum_each(recalls + j));
    }
  }
};

}  // namespace gdn::cpu::GDN_ISA
