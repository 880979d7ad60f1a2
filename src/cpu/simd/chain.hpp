// Takes a task through a sequence without branches, tile by tile.
#pragma once

#include "cpu/simd/chunk.hpp"
#include "cpu/simd/job.hpp"
#include "cpu/simd/recurrent.hpp"

namespace gdn::cpu::GDN_ISA {

// The first tile reads the caller's slot and the last one writes the caller's slot, if they can.
// In between, and otherwise, the state lives in scratch memory.
class Chain {
 public:
  Chain(const Job& job, bool chunked)
      : job_(job),
        problem_(job.problem),
        chunked_(chunked),
        states_(job.states(chunked ? GDN_STATE_LAYOUT_KV : problem_.options.state_layout)),
        chunk_(problem_.options, job.buffers()) {}

  void run() {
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
          if (chunked_) chunk_.prepare_keys();
        }
        const int head = job_.io.head(member);
        State& state = states[member];
        if (first == 0) state = states_.incoming(problem_.state_in, head, own(member));
        if (tokens > 0) state = step(member, first, last, state);
        if (last) states_.save(problem_.state_out, sequence.write_slot, head, state);
      }
      first += tokens;
    } while (first < sequence.length);
  }

 private:
  [[nodiscard]] State own(int member) const {
    return states_.in_scratch(job_.scratch.state(member));
  }

  // Returns where the state now is.
  State step(int member, int64_t first, bool last, State from) {
    const int tokens = job_.buffers().tile.tokens;
    const int64_t write_slot = job_.task.sequence.write_slot;
    const bool unwanted = last && (!problem_.state_out || write_slot < 0);
    const int head = job_.io.head(member);
    State to =
        last ? states_.target(problem_.state_out, write_slot, head, own(member)) : own(member);
    const Snapshots snapshots = job_.snapshots.within(first, problem_.snapshots ? tokens : 0);
    job_.io.load_values(member, first);
    job_.begin_arithmetic(chunked_ ? Chunk::work(tokens, !unwanted) : Recurrent::work(tokens));
    if (chunked_) {
      run_chunk(head, first, snapshots, from, unwanted ? State{} : to);
    } else {
      to = run_recurrent(member, first, snapshots, from, to);
    }
    job_.io.store_outputs(member, first);
    return to;
  }

  // Every snapshot is one more update from the state before the chunk, so that one goes last.
  void run_chunk(int head, int64_t first, const Snapshots& snapshots, State from, State to) {
    if (snapshots.size() == 0) return chunk_.run(from, to);
    chunk_.run(from, State{});
    const State spare = states_.in_scratch(job_.scratch.spare_state());
    for (size_t i = 0; i < snapshots.size(); ++i) {
      const State target = states_.target(problem_.snapshots, snapshots.slot(i), head, spare);
      chunk_.state_after(static_cast<int>(snapshots.token(i) - first) + 1, from, target);
      states_.save(problem_.snapshots, snapshots.slot(i), head, target);
    }
    if (to.data != nullptr) chunk_.state_after(job_.buffers().tile.tokens, from, to);
  }

  // Stops at each snapshot, and goes on from its slot if that holds the state exactly.
  State run_recurrent(int member, int64_t first, const Snapshots& snapshots, State from,
                      State to) const {
    const Recurrent recurrent(problem_.options, job_.buffers());
    const int head = job_.io.head(member);
    int done = 0;
    const auto advance = [&](int end, State target) {
      if (end == done) return;
      recurrent.run(done, end, from, own(member), target);
      from = target;
      done = end;
    };
    for (size_t i = 0; i < snapshots.size(); ++i) {
      advance(static_cast<int>(snapshots.token(i) - first) + 1,
              states_.target(problem_.snapshots, snapshots.slot(i), head, own(member)));
      states_.save(problem_.snapshots, snapshots.slot(i), head, from);
    }
    advance(job_.buffers().tile.tokens, to);
    return from;
  }

  const Job& job_;
  const Problem& problem_;
  bool chunked_;
  States states_;
  Chunk chunk_;
};

}  // namespace gdn::cpu::GDN_ISA
