// Takes a task through a sequence without branches, tile by tile.
#pragma once

#include "cpu/simd/algorithms/step.hpp"

namespace gdn::cpu::GDN_ISA {

// The first tile reads the caller's slot and the last one writes the caller's slot, if they can.
// In between, and otherwise, the state lives in scratch memory.
template <class Algorithm>
class Chain {
 public:
  struct Scratch {
    Scratch(Arena& arena, const Options& options) : states(arena, options, kMaxTaskHeads) {}

    StateBuffers states;
  };

  Chain(const Job& job, const Scratch& scratch, Algorithm& algorithm)
      : job_(job),
        problem_(job.problem),
        scratch_(scratch),
        states_(job.states(Algorithm::layout(problem_.options))),
        algorithm_(algorithm) {}

  void run() const {
    const Sequence& sequence = job_.task.sequence;
    State states[kMaxTaskHeads];
    int64_t first = 0;
    do {
      const int tokens = job_.tokens_from(first);
      const bool last = first + tokens == sequence.length;
      for (int member = 0; member < job_.task.members; ++member) {
        job_.begin_step(member, first, tokens);
        if (member == 0 && tokens > 0) {
          job_.io.load_keys(first, tokens);
          algorithm_.prepare_keys();
        }
        const int head = job_.io.head(member);
        State& state = states[member];
        if (first == 0) state = job_.incoming(states_, head, own(member));
        if (tokens > 0) state = step(member, first, last, state);
        if (last) states_.save(problem_.state_out, sequence.write_slot, head, state);
      }
      first += tokens;
    } while (first < sequence.length);
  }

 private:
  [[nodiscard]] State own(int member) const { return states_.in_scratch(scratch_.states[member]); }

  // Returns where the state now is.
  [[nodiscard]] State step(int member, int64_t first, bool last, State from) const {
    const int tokens = job_.buffers.tile.tokens;
    const int64_t write_slot = job_.task.sequence.write_slot;
    const bool updates = !last || problem_.writes_state(job_.task.sequence);
    const int head = job_.io.head(member);
    const State to =
        last ? states_.target(problem_.state_out, write_slot, head, own(member)) : own(member);
    job_.io.load_values(member, first, Algorithm::kReadsDecayRows);
    job_.begin_arithmetic(Algorithm::work(tokens, updates));
    const State after = algorithm_.advance(
        {head, first, job_.state_snapshots(first, tokens), from, own(member), to, updates});
    job_.io.store_outputs(member, first);
    return after;
  }

  const Job& job_;
  const Problem& problem_;
  const Scratch& scratch_;
  States states_;
  Algorithm& algorithm_;
};

}  // namespace gdn::cpu::GDN_ISA
