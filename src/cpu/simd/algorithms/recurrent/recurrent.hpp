// The recurrent algorithm: token by token, in the caller's state layout. Each element sees the same
// operations in the same order wherever a call or a tile begins, which makes it reproducible.
#pragma once

#include "cpu/simd/algorithms/recurrent/sweeps.hpp"
#include "cpu/simd/algorithms/step.hpp"

namespace gdn::cpu::GDN_ISA {

class Recurrent {
 public:
  struct alignas(64) Buffers {
    float probes[2 * kChunkTokens][kPitch];  // each token's decayed k and q, in turn
    float recalled[2][kPitch];               // what one token's probes read from the state
    float query_dot_key[kChunkTokens];
  };

  struct Scratch {
    Scratch(Arena& arena, const Options& /*options*/) : buffers(arena.take<Buffers>()) {}

    Buffers* buffers;
  };

  static gdn_state_layout layout(const Options& options) { return options.state_layout; }

  // In passes over the state.
  static constexpr int64_t work(int64_t tokens, bool /*updates*/) { return tokens + 1; }

  Recurrent(const Job& job, const Scratch& scratch)
      : job_(job),
        key_major_(job.problem.options.state_layout == GDN_STATE_LAYOUT_KV),
        buffers_(*scratch.buffers),
        tile_(job.buffers.tile),
        prefetcher_(job.buffers.prefetcher) {}

  void prepare_keys() const {}  // the heads of a group have nothing in common here

  // Stops at each snapshot, and goes on from its slot if that holds the state exactly.
  [[nodiscard]] State advance(const Step& step) const {
    State state = step.from;
    int done = 0;
    const auto run_to = [&](int end, State target) {
      if (end == done) return;
      run(done, end, state, step.work, target);
      state = target;
      done = end;
    };
    const Tensor& snapshots = job_.problem.snapshots;
    for (size_t i = 0; i < step.snapshots.size(); ++i) {
      const States states = job_.states(job_.problem.options.state_layout);
      const int64_t slot = step.snapshots.slot(i);
      run_to(static_cast<int>(step.snapshots.token(i) - step.first) + 1,
             states.target(snapshots, slot, step.head, step.work));
      states.save(snapshots, slot, step.head, state);
    }
    run_to(tile_.tokens, step.to);
    return state;
  }

 private:
  // Takes the state through the tile's tokens [first, end), by way of `work` if there are several.
  void run(int first, int end, State from, State work, State to) const {
    // A token reads the state before it through its decayed k and q.
    for (int t = first; t < end; ++t) {
      multiply_rows(buffers_.probes[2 * t], tile_.decay[t], tile_.key(t), tile_.key_dim);
      multiply_rows(buffers_.probes[2 * t + 1], tile_.decay[t], tile_.query(t), tile_.key_dim);
      buffers_.query_dot_key[t] = dot(tile_.query(t), tile_.key(t), tile_.key_dim);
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

  template <template <int> class Sweep, int N>
  void run_span(int first, int end, State from, State work, State to, int column) const {
    Pass pass{};
    pass.from = pass.to = from;
    pass.key_dim = tile_.key_dim;
    pass.probes = buffers_.probes + 2 * first;
    pass.recalled = buffers_.recalled;
    Sweep<N>::template run<false, true>(pass, column, prefetcher_);

    for (int t = first; t < end; ++t) {
      Vec by_key[N], by_query[N];
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        by_key[n] = load(pass.recalled[0] + column + n * kLanes);
        by_query[n] = load(pass.recalled[1] + column + n * kLanes);
      }
      finish_token(t, by_key, by_query, buffers_.query_dot_key[t], column, tile_);
      const bool last = t + 1 == end;
      pass.from = t == first ? from : work;
      pass.to = last ? to : work;
      pass.decay = tile_.decay[t];
      pass.key = tile_.key(t);
      pass.probes = buffers_.probes + 2 * (t + 1);
      pass.u = tile_.u[t];
      if (last) {
        Sweep<N>::template run<true, false>(pass, column, prefetcher_);
      } else {
        Sweep<N>::template run<true, true>(pass, column, prefetcher_);
      }
    }
  }

  const Job& job_;
  bool key_major_;
  Buffers& buffers_;
  Tile& tile_;
  Prefetcher& prefetcher_;
};

}  // namespace gdn::cpu::GDN_ISA
