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

  static constexpr bool kReadsDecayRows = true;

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
      run<InOrder<GDN_F32>>(done, end, state, step.work, target);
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

  // One token between 16-bit slots, with the bits that a detour through fp32 copies gives. Returns
  // false, and does nothing, for any other task.
  [[nodiscard]] bool decode_in_16_bits() const {
    const Problem& problem = job_.problem;
    const Sequence& sequence = job_.task.sequence;
    const gdn_dtype dtype = problem.state_in.dtype;
    if (dtype == GDN_F32 || sequence.length != 1 || job_.snapshots.size() > 0 ||
        !problem.state_in || sequence.read_slot < 0 || !problem.writes_state(sequence) ||
        problem.state_out.dtype != dtype || !has_whole_blocks(problem.state_in) ||
        !has_whole_blocks(problem.state_out)) {
      return false;
    }
    const States states = job_.states(problem.options.state_layout);
    job_.for_each_head_of_tile([&](int /*member*/, int head) {
      const auto halves = [&](const Tensor& tensor, int64_t index) {
        const Slot slot = states.slot(tensor, index, head);
        return MatrixOf<uint16_t>{reinterpret_cast<uint16_t*>(slot.first_row.data), slot.row_step};
      };
      const auto from = halves(problem.state_in, sequence.read_slot);
      const auto to = halves(problem.state_out, sequence.write_slot);
      job_.begin_arithmetic(work(1, true));
      dtype == GDN_BF16 ? run<Bf16Pairs>(0, 1, from, {}, to)
                        : run<InOrder<GDN_F16>>(0, 1, from, {}, to);
    });
    return true;
  }

 private:
  template <class F>
  using StateOf = MatrixOf<typename F::Element>;

  [[nodiscard]] bool has_whole_blocks(const Tensor& states) const {
    return (key_major_ ? states.inner_stride : states.channel_stride) == 1 &&
           job_.problem.options.key_dim % kColumnBlock == 0 &&
           job_.task.columns % kColumnBlock == 0;
  }

  // Takes the state through the tile's tokens [first, end), by way of `work` if there are several.
  template <class F>
  void run(int first, int end, StateOf<F> from, StateOf<F> work, StateOf<F> to) const {
    constexpr int kFewest = Pass<F>::kFewestVectors;
    // A token reads the state before it through its decayed k and q.
    for (int t = first; t < end; ++t) {
      F::prepare_factors(tile_.decay[t], tile_.key_dim);
      F::prepare_factors(tile_.key(t), tile_.key_dim);
      multiply_rows(buffers_.probes[2 * t], tile_.decay[t], tile_.key(t), tile_.key_dim);
      multiply_rows(buffers_.probes[2 * t + 1], tile_.decay[t], tile_.query(t), tile_.key_dim);
      buffers_.query_dot_key[t] = dot(tile_.query(t), tile_.key(t), tile_.key_dim);
    }
    if (!key_major_) {
      for_each_span<std::min(4, kColumnBlock / kLanes), kFewest>(
          tile_.columns, [&]<int N>(Block<N>, int column) {
            run_span<F, ValueMajorSweep, N>(first, end, from, work, to, column);
          });
      return;
    }
    // Whole rows, even for one token: panels that fit the first cache gain little on Intel, and on
    // AMD their strides cost far more.
    for_each_span<kSweepVectors, kFewest>(tile_.columns, [&]<int N>(Block<N>, int column) {
      run_span<F, KeyMajorSweep, N>(first, end, from, work, to, column);
    });
  }

  template <class F, template <int> class Sweep, int N>
  void run_span(int first, int end, const StateOf<F>& from, const StateOf<F>& work,
                const StateOf<F>& to, int column) const {
    Pass<F> pass{};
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
      F::prepare_factors(tile_.u[t] + column, N * kLanes);
      const bool last = t + 1 == end;
      // Field by field: a wider load would wait for every store of the pass before.
      const StateOf<F>& source = t == first ? from : work;
      const StateOf<F>& target = last ? to : work;
      pass.from = {source.data, source.pitch};
      pass.to = {target.data, target.pitch};
      pass.decay = tile_.decay[t];
      pass.key = tile_.key(t);
      pass.probes = buffers_.probes + 2 * (t + 1);
      pass.u = tile_.u[t];
      if (last) {
        Sweep<N>::template run<true, false>(pass, column, prefetcher_);
      } else if constexpr (std::is_same_v<StateOf<F>, State>) {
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
