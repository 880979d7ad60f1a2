// The chunked algorithm for a tile of a chain: 3 K V multiply-adds a token, as matrix products.
#pragma once

#include "cpu/simd/algorithms/chunked/wy_form.hpp"

namespace gdn::cpu::GDN_ISA {

// `Products` has the interface of Fp32Products.
template <class Products>
class Chunked {
 public:
  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : wy(arena.take<WyForm::Buffers>()), snapshot(arena, options, 1) {}

    WyForm::Buffers* wy;
    StateBuffers snapshot;
  };

  static gdn_state_layout layout(const Options& /*options*/) { return GDN_STATE_LAYOUT_KV; }

  // In multiply-adds on each element of the state.
  static constexpr int64_t work(int64_t tokens, bool updates) { return (updates ? 3 : 2) * tokens; }

  Chunked(const Job& job, const Scratch& scratch)
      : job_(job),
        scratch_(scratch),
        tile_(job.buffers.tile),
        wy_(job.problem.options, tile_, *scratch.wy),
        products_(job.buffers) {}

  void prepare_keys() const { wy_.prepare_keys(); }

  // Every snapshot is one more update from the state before the chunk, so that one goes last.
  State advance(const Step& step) {
    const bool has_snapshots = step.snapshots.size() > 0;
    solve_tile(step.from, step.updates && !has_snapshots ? step.to : State{});
    if (!has_snapshots) return step.to;

    const Tensor& snapshots = job_.problem.snapshots;
    const States states = job_.states(GDN_STATE_LAYOUT_KV);
    const State spare = states.in_scratch(scratch_.snapshot[0]);
    for (size_t i = 0; i < step.snapshots.size(); ++i) {
      const int64_t slot = step.snapshots.slot(i);
      const State target = states.target(snapshots, slot, step.head, spare);
      state_after(static_cast<int>(step.snapshots.token(i) - step.first) + 1, step.from, target);
      states.save(snapshots, slot, step.head, target);
    }
    if (step.updates) state_after(tile_.tokens, step.from, step.to);
    return step.to;
  }

 private:
  // Computes every u and o, and the state after the tile unless `to` is null.
  void solve_tile(State from, State to) {
    products_.pack_reads(wy_.decayed_reads());
    if (to.data != nullptr) wy_.pack_writes_of_tile(products_);

    // All three steps on one span before the next, while its part of the state is in cache.
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      const auto finish = [&](int t, Vec(&recalled)[N], Vec(&output)[N])
                              GDN_INLINE_LAMBDA { wy_.solve(t, recalled, output, column); };
      products_.template project<N>(from, column, finish);
      if (to.data != nullptr) products_.template update<N>(from, to, column);
    });
  }

  void state_after(int tokens, State from, State to) {
    wy_.pack_writes(products_, tokens);
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      products_.template update<N>(from, to, column);
    });
  }

  const Job& job_;
  const Scratch& scratch_;
  Tile& tile_;
  WyForm wy_;
  Products products_;
};

}  // namespace gdn::cpu::GDN_ISA
