// The recurrent algorithm: token by token, in the caller's state layout. Each element sees the same
// operations in the same order wherever a call or a tile begins, which makes it reproducible.
#pragma once

#include "cpu/simd/scratch.hpp"
#include "cpu/simd/states.hpp"

namespace gdn::cpu::GDN_ISA {

// The one formula for a token's effect on the state; a commit uses it too.
GDN_INLINE Vec advance_element(Vec state, Vec decay, Vec key, Vec u) {
  return fma(key, u, decay * state);
}

class Recurrent {
 public:
  static constexpr int kWorkPerElement = 4;

  Recurrent(const Options& options, Buffers& buffers, Prefetcher& prefetcher)
      : key_major_(options.state_layout == GDN_STATE_LAYOUT_KV),
        buffers_(buffers),
        tile_(buffers.tile),
        prefetcher_(prefetcher) {}

  // Takes the state through the tile's tokens [first, end), by way of `work` if there are several.
  void run(int first, int end, State from, State work, State to) const {
    for (int t = first; t < end; ++t) {
      multiply_rows(probe(t), tile_.decay[t], tile_.key(t), tile_.key_dim);
    }
    if (key_major_) {
      for_each_span<kSweepVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
        run_span<ColumnSweep<N>>(first, end, from, work, to, column);
      });
    } else {
      for (int column = 0; column < tile_.columns; column += kLanes) {
        run_span<RowSweep>(first, end, from, work, to, column);
      }
    }
  }

 private:
  // One pass over a span of the state. It applies token t if Apply, and if Recall it reads what
  // token t + 1 recalls from the result, so a token costs one pass and not two.
  struct Pass {
    const float *decay, *key, *query, *u, *next_probe;
    float *output, *recalled;
    int key_dim;
  };

  // The decayed key, whose product with the state before a token is what that token recalls.
  [[nodiscard]] float* probe(int t) const { return buffers_.decayed[t]; }

  template <class Sweep>
  void run_span(int first, int end, State from, State work, State to, int column) const {
    float* recalled = buffers_.projected[0] + column;
    Pass pass{};
    pass.next_probe = probe(first);
    pass.recalled = recalled;
    pass.key_dim = tile_.key_dim;
    Sweep::template run<false, true>(pass, from, from, column, prefetcher_);
    for (int t = first; t < end; ++t) {
      float* u = tile_.value[t] + column;
      for (int i = 0; i < Sweep::kColumns; i += kLanes) {
        store(u + i, tile_.beta[t] * (load(u + i) - load(recalled + i)));
      }
      pass = {tile_.decay[t],           tile_.key(t), tile_.query(t), u, probe(t + 1),
              tile_.output[t] + column, recalled,     tile_.key_dim};
      if (t + 1 < end) {
        Sweep::template run<true, true>(pass, from, work, column, prefetcher_);
      } else {
        Sweep::template run<true, false>(pass, from, to, column, prefetcher_);
      }
      from = work;
    }
  }

  // Layout kv: vectors run along the columns, so each lane sums its own column.
  template <int N>
  struct ColumnSweep {
    static constexpr int kColumns = N * kLanes;

    template <bool Apply, bool Recall>
    [[gnu::noinline]] static void run(const Pass& pass, State from, State to, int column,
                                      Prefetcher& prefetcher) {
      Vec u[N] = {};
      Vec output[N] = {};
      Vec recalled[N] = {};
      GDN_UNROLL
      for (int n = 0; Apply && n < N; ++n) u[n] = load(pass.u + n * kLanes);
      const float* source = from.data + column;
      float* target = to.data + column;
      for (int first = 0; first < pass.key_dim; first += kLanes) {
        prefetcher.advance(kLanes * N * (3 * Apply + Recall));
        for (int k = first; k < first + kLanes; ++k, source += from.pitch, target += to.pitch) {
          const Vec decay = splat(Apply ? pass.decay[k] : 0);
          const Vec key = splat(Apply ? pass.key[k] : 0);
          const Vec query = splat(Apply ? pass.query[k] : 0);
          const Vec probe = splat(Recall ? pass.next_probe[k] : 0);
          GDN_UNROLL
          for (int n = 0; n < N; ++n) {
            Vec state = load(source + n * kLanes);
            if constexpr (Apply) {
              state = advance_element(state, decay, key, u[n]);
              store(target + n * kLanes, state);
              output[n] = fma(query, state, output[n]);
            }
            if constexpr (Recall) recalled[n] = fma(probe, state, recalled[n]);
          }
        }
      }
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        if constexpr (Apply) store(pass.output + n * kLanes, output[n]);
        if constexpr (Recall) store(pass.recalled + n * kLanes, recalled[n]);
      }
    }
  };

  // Layout vk: vectors run along the keys, and a vector's worth of columns is summed at the end.
  struct RowSweep {
    static constexpr int kColumns = kLanes;
    static constexpr int N = kSweepVectors;

    template <bool Apply, bool Recall>
    [[gnu::noinline]] static void run(const Pass& pass, State from, State to, int column,
                                      Prefetcher& prefetcher) {
      Vec outputs[kLanes];
      Vec recalls[kLanes];
      for (int first = 0; first < kLanes; first += N) {
        prefetcher.advance(pass.key_dim / kLanes * N * (3 * Apply + Recall));
        Vec u[N] = {};
        Vec output[N] = {};
        Vec recalled[N] = {};
        GDN_UNROLL
        for (int n = 0; Apply && n < N; ++n) u[n] = splat(pass.u[first + n]);
        for (int k = 0; k < pass.key_dim; k += kLanes) {
          const Vec decay = Apply ? load(pass.decay + k) : Vec{};
          const Vec key = Apply ? load(pass.key + k) : Vec{};
          const Vec query = Apply ? load(pass.query + k) : Vec{};
          const Vec probe = Recall ? load(pass.next_probe + k) : Vec{};
          GDN_UNROLL
          for (int n = 0; n < N; ++n) {
            Vec state = load(from.row(column + first + n) + k);
            if constexpr (Apply) {
              state = advance_element(state, decay, key, u[n]);
              store(to.row(column + first + n) + k, state);
              output[n] = fma(query, state, output[n]);
            }
            if constexpr (Recall) recalled[n] = fma(probe, state, recalled[n]);
          }
        }
        GDN_UNROLL
        for (int n = 0; n < N; ++n) {
          outputs[first + n] = output[n];
          recalls[first + n] = recalled[n];
        }
      }
      if constexpr (Apply) store(pass.output, sum_each(outputs));
      if constexpr (Recall) store(pass.recalled, sum_each(recalls));
    }
  };

  bool key_major_;
  Buffers& buffers_;
  Tile& tile_;
  Prefetcher& prefetcher_;
};

}  // namespace gdn::cpu::GDN_ISA
