// The recurrent algorithm: token by token, in the caller's state layout. Each element sees the same
// operations in the same order wherever a call or a tile begins, which makes it reproducible.
#pragma once

#include "cpu/simd/products.hpp"
#include "cpu/simd/sweeps.hpp"

namespace gdn::cpu::GDN_ISA {

class Recurrent {
 public:
  // In passes over the state.
  static constexpr int64_t work(int64_t tokens) { return tokens + 1; }

  Recurrent(const Options& options, Buffers& buffers)
      : key_major_(options.state_layout == GDN_STATE_LAYOUT_KV),
        buffers_(buffers),
        tile_(buffers.tile) {}

  // Takes the state through the tile's tokens [first, end), by way of `work` if there are several.
  void run(int first, int end, State from, State work, State to) const {
    // A token reads the state before it through its decayed k and q.
    for (int t = first; t < end; ++t) {
      multiply_rows(buffers_.decayed[2 * t], tile_.decay[t], tile_.key(t), tile_.key_dim);
      multiply_rows(buffers_.decayed[2 * t + 1], tile_.decay[t], tile_.query(t), tile_.key_dim);
      buffers_.products[t].query = dot(tile_.query(t), tile_.key(t), tile_.key_dim);
    }
    if (!key_major_) {
      for_each_span<std::min(4, kColumnBlock / kLanes)>(
          tile_.columns, [&]<int N>(Block<N>, int column) {
            run_span<ValueMajorSweep, N>(first, end, from, work, to, column);
          });
    } else {
      for_each_span<kSweepVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
        run_span<KeyMajorSweep, N>(first, end, from, work, to, column);
      });
    }
  }

 private:
  template <template <int> class Sweep, int N>
  void run_span(int first, int end, State from, State work, State to, int column) const {
    Pass pass{};
    pass.from = pass.to = from;
    pass.key_dim = tile_.key_dim;
    pass.probes = buffers_.decayed + 2 * first;
    pass.recalled = buffers_.recalled;
    Sweep<N>::template run<false, true>(pass, column, buffers_.prefetcher);

    for (int t = first; t < end; ++t) {
      Vec by_key[N], by_query[N];
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        by_key[n] = load(pass.recalled[0] + column + n * kLanes);
        by_query[n] = load(pass.recalled[1] + column + n * kLanes);
      }
      finish_token(t, by_key, by_query, buffers_.products[t].query, column, tile_);
      const bool last = t + 1 == end;
      pass.from = t == first ? from : work;
      pass.to = last ? to : work;
      pass.decay = tile_.decay[t];
      pass.key = tile_.key(t);
      pass.probes = buffers_.decayed + 2 * (t + 1);
      pass.u = tile_.u[t];
      if (last) {
        Sweep<N>::template run<true, false>(pass, column, buffers_.prefetcher);
      } else {
        Sweep<N>::template run<true, true>(pass, column, buffers_.prefetcher);
      }
    }
  }

  bool key_major_;
  Buffers& buffers_;
  Tile& tile_;
};

}  // namespace gdn::cpu::GDN_ISA
