// Moves a task's states and histories along the accepted path, from the journal alone.
#pragma once

#include "cpu/simd/algorithms/replay.hpp"
#include "cpu/simd/task/job.hpp"

namespace gdn::cpu::GDN_ISA {

// One head's drafts as the journal has them, for `path_to`, `replay` and `save_history`.
struct JournalTokens {
  const Journal& journal;
  const Channels& channels;

  [[nodiscard]] int64_t position(int64_t node) const {
    return journal.sequence(channels.sequence.index).start + node;
  }

  [[nodiscard]] int64_t parent(int64_t node) const { return journal.parent(position(node)); }

  [[nodiscard]] Row input(int64_t node) const {
    return dense_row(journal.raw(channels.qkv, channels.head, position(node)) + channels.first,
                     channels.count);
  }

  void fetch(int node, int t, Tile& tile) const {
    const Options& options = channels.problem.options;
    const int64_t token = position(node);
    float* key = journal.key(options.key_head_of(channels.head), token);
    float* decay = journal.decay(channels.head, token);
    load_row(dense_row(key, options.key_dim), tile.key(t));
    load_row(dense_row(journal.update(channels.head, token) + channels.first, channels.count),
             tile.u[t]);
    if (options.per_channel_gate) {
      load_row(dense_row(decay, options.key_dim), tile.decay[t]);
    } else {
      fill_row(tile.decay[t], tile.key_dim, *decay);
    }
  }
};

struct CommitScratch {
  CommitScratch(Arena& arena, const Options& options, bool drafts)
      : state(arena, options, drafts ? 1 : 0) {}

  StateBuffers state;
};

// From a compact slot. Returns false, and does nothing, if the path takes more than the log or one
// tile holds.
inline bool commit_deferred(const Job& job, int member, std::span<const int16_t> path,
                            const JournalTokens& tokens) {
  const Sequence& sequence = job.task.sequence;
  const int head = tokens.channels.head;
  const States states = job.states(GDN_STATE_LAYOUT_KV);
  CompactState state = states.compact(job.problem.state_in, sequence.read_slot, head);
  Tile& tile = job.buffers.tile;
  if (job.may_append() && state.has_room(std::ssize(path))) {
    while (!path.empty()) {
      path = fetch_tile(path, tokens, tile);
      state.append(tile.tokens);
    }
    return true;
  }
  if (path.size() > kChunkTokens) return false;
  job.begin_step(member, 0, 0);
  fetch_tile(path, tokens, tile);
  states.save(job.problem.state_out, sequence.write_slot, head, state, tile.tokens);
  return true;
}

inline void commit(const Job& job, const CommitScratch& scratch) {
  const Problem& problem = job.problem;
  const Sequence& sequence = job.task.sequence;
  const Journal journal = Journal::open(problem.journal, problem.options);
  const int64_t accepted = problem.last_accepted.index(sequence.index);
  const gdn_state_layout layout = problem.options.state_layout;
  const States states = job.states(layout);
  const State copy = states.in_scratch(scratch.state[0]);
  const bool from_compact = problem.state_in.is_compact() && sequence.read_slot >= 0;
  int16_t nodes[GDN_MAX_DRAFTS];

  for (int member = 0; problem.state_out && member < job.task.members; ++member) {
    const Channels values = job.io.channels(kValue, member);
    const JournalTokens tokens{journal, values};
    const std::span<const int16_t> path = path_to(accepted, tokens, nodes);
    if (from_compact && commit_deferred(job, member, path, tokens)) continue;
    job.begin_step(member, 0, 0);
    job.begin_arithmetic(replay_work(std::ssize(path)));
    const State from = job.incoming(states, values.head, copy);
    const State to = states.target(problem.state_out, sequence.write_slot, values.head, copy);
    states.save(problem.state_out, sequence.write_slot, values.head,
                replay(path, tokens, layout, from, to, job.buffers));
  }
  job.io.for_each_owned([&](const Channels& channels, const float* /*taps*/) {
    save_history(channels, JournalTokens{journal, channels}, accepted, channels.conv().history_out,
                 sequence.write_slot, job.buffers);
  });
}

}  // namespace gdn::cpu::GDN_ISA
