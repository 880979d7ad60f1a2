// The chunked algorithm for a tile of a chain: 3 K V multiply-adds a token, as matrix products.
#pragma once

#include "cpu/simd/algorithms/step.hpp"

namespace gdn::cpu::GDN_ISA {

// A form does the arithmetic. It is a class with
//
//   Scratch, work, prepare_keys   as in an algorithm
//   Products, products()          its projection of the state alone, for trees
//   solve_tile(from, to)          every u and o, and the state after the tile unless `to` is null
//   state_after(tokens, ...)      then, the state after the tile's first tokens, in either layout
//   kUpdatesWithinLayout          whether it needs `from` in that layout too, else in kv
template <class Form>
class Chunked {
 public:
  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : form(arena, options), snapshot(arena, options, Form::kUpdatesWithinLayout ? 2 : 1) {}

    typename Form::Scratch form;
    StateBuffers snapshot;
  };

  static gdn_state_layout layout(const Options& /*options*/) { return GDN_STATE_LAYOUT_KV; }

  static constexpr bool kReadsDecayRows = false;

  static constexpr int64_t work(int64_t tokens, bool updates) {
    return Form::work(tokens, updates);
  }

  Chunked(const Job& job, const Scratch& scratch)
      : job_(job), scratch_(scratch), tile_(job.buffers.tile), form_(job, scratch.form) {}

  void prepare_keys() { form_.prepare_keys(); }

  // Every snapshot is one more update from the state before the chunk, so that one goes last.
  State advance(const Step& step) {
    const bool has_snapshots = step.snapshots.size() > 0;
    form_.solve_tile(step.from, step.updates && !has_snapshots ? step.to : State{});
    if (!has_snapshots) return step.to;

    const Tensor& snapshots = job_.problem.snapshots;
    const bool key_major = job_.snapshot_layout() == GDN_STATE_LAYOUT_KV;
    const States states = job_.states(key_major ? GDN_STATE_LAYOUT_KV : GDN_STATE_LAYOUT_VK);
    const State from = key_major || !Form::kUpdatesWithinLayout
                           ? step.from
                           : states.transposed(step.from, states.in_scratch(scratch_.snapshot[1]));
    const State spare = states.in_scratch(scratch_.snapshot[0]);
    for (size_t i = 0; i < step.snapshots.size(); ++i) {
      const int64_t slot = step.snapshots.slot(i);
      const State target = states.target(snapshots, slot, step.head, spare);
      form_.state_after(static_cast<int>(step.snapshots.token(i) - step.first) + 1, from, target,
                        key_major);
      states.save(snapshots, slot, step.head, target);
    }
    if (step.updates) form_.state_after(tile_.tokens, step.from, step.to, true);
    return step.to;
  }

 private:
  const Job& job_;
  const Scratch& scratch_;
  Tile& tile_;
  Form form_;
};

}  // namespace gdn::cpu::GDN_ISA
