// A chain of one tile from a compact slot, such as a decode or a few drafts. It is the chunk form,
// with the state read where it lies and written only if the log has no room for the tile.
#pragma once

#include "cpu/simd/algorithms/chunked/wy_form.hpp"

namespace gdn::cpu::GDN_ISA {

class Deferred {
 public:
  struct alignas(64) Buffers {
    WyForm::Buffers wy;
    float recalled[2 * kChunkTokens][kPitch];  // what each token's k and q read, in turn
  };

  struct Scratch {
    explicit Scratch(Arena& arena) : buffers(arena.take<Buffers>()) {}

    Buffers* buffers;
  };

  static bool suits(const Job& job) {
    const Sequence& sequence = job.task.sequence;
    return job.problem.state_in.is_compact() && sequence.read_slot >= 0 && !job.is_tree() &&
           sequence.length > 0 && sequence.length <= kChunkTokens;
  }

  Deferred(const Job& job, const Scratch& scratch)
      : job_(job),
        problem_(job.problem),
        sequence_(job.task.sequence),
        tile_(job.buffers.tile),
        buffers_(*scratch.buffers),
        states_(job.states(GDN_STATE_LAYOUT_KV)),
        wy_(problem_.options, job.buffers, buffers_.wy) {}

  void run() {
    job_.for_each_head_of_tile([&](int member, int head) {
      if (member == 0) wy_.prepare_keys();
      CompactState state = states_.compact(problem_.state_in, sequence_.read_slot, head);
      const int tokens = tile_.tokens;
      state.read(wy_.decayed_reads(), 2 * tokens, buffers_.recalled);
      solve_tile();

      save_snapshots(state, head, false);
      if (job_.may_append() && state.has_room(tokens)) {
        state.append(tokens);
      } else {
        states_.save(problem_.state_out, sequence_.write_slot, head, state, tokens);
      }
      save_snapshots(state, head, true);
    });
  }

 private:
  void solve_tile() const {
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      for (int t = 0; t < tile_.tokens; ++t) {
        auto recalled = VecArray<N>::load(buffers_.recalled[2 * t] + column);
        auto output = VecArray<N>::load(buffers_.recalled[2 * t + 1] + column);
        wy_.solve(t, recalled.vectors, output.vectors, column);
      }
    });
  }

  // The one that overwrites the incoming state has to come last.
  void save_snapshots(const CompactState& state, int head, bool overwriting) const {
    const Snapshots snapshots = job_.state_snapshots(0, tile_.tokens);
    for (size_t i = 0; i < snapshots.size(); ++i) {
      const int64_t slot = snapshots.slot(i);
      if (problem_.overwrites_state(slot, sequence_.read_slot) != overwriting) continue;
      states_.save(problem_.snapshots, slot, head, state, static_cast<int>(snapshots.token(i)) + 1);
    }
  }

  const Job& job_;
  const Problem& problem_;
  const Sequence& sequence_;
  Tile& tile_;
  Buffers& buffers_;
  States states_;
  WyForm wy_;
};

}  // namespace gdn::cpu::GDN_ISA
