// One task with all that it needs to run.
#pragma once

#include "cpu/simd/task/lookahead.hpp"
#include "cpu/simd/task/task_io.hpp"

namespace gdn::cpu::GDN_ISA {

struct Job {
  const Problem& problem;
  const Task& task;
  const Task* next_task;  // of this share, if any
  IoBuffers& buffers;
  TaskIo io;
  Snapshots snapshots;

  [[nodiscard]] bool is_tree() const { return problem.parent_ids && task.sequence.length > 0; }

  [[nodiscard]] States states(gdn_state_layout layout) const {
    return {problem.options, task, layout, buffers};
  }

  // The one in which to compute snapshots, so that none has to be transposed on its way out.
  [[nodiscard]] gdn_state_layout snapshot_layout() const {
    return problem.snapshots.is_compact() ? GDN_STATE_LAYOUT_KV : problem.options.state_layout;
  }

  // The sequence's incoming state of one head. It stays as it is until the final state is written,
  // so it is taken out of a slot that one of the snapshots goes to.
  [[nodiscard]] State incoming(const States& all, int head, State copy) const {
    const int64_t slot = task.sequence.read_slot;
    const bool overwritten = problem.overwrites_state(slot, slot) && snapshots.has_slot(slot);
    return all.incoming(problem.state_in, head, copy, !overwritten);
  }

  [[nodiscard]] bool may_append() const {
    return gdn::may_append(problem.state_in, problem.state_out, task.sequence.read_slot,
                           task.sequence.write_slot);
  }

  // Those of these tokens, unless the call keeps only histories.
  [[nodiscard]] Snapshots state_snapshots(int64_t first, int tokens) const {
    return snapshots.within(first, problem.snapshots ? tokens : 0);
  }

  [[nodiscard]] int tokens_from(int64_t first) const {
    return static_cast<int>(
        std::min<int64_t>(buffers.tile.most_tokens, task.sequence.length - first));
  }

  // A step is `tokens` tokens of one head. While it runs, the step after it is fetched.
  void begin_step(int member, int64_t first, int64_t tokens) const {
    buffers.prefetcher.clear();
    if (member + 1 < task.members) {
      Lookahead(problem, task, buffers).add_step(member + 1, first);
    } else if (first + tokens < task.sequence.length) {
      Lookahead(problem, task, buffers).add_step(0, first + tokens);
    } else if (next_task != nullptr) {
      Lookahead(problem, *next_task, buffers).add_step(0, 0);
    }
    buffers.prefetcher.burst();
    if (first == 0 && tokens > 0) io.load_weights(member);
  }

  // For a sequence that fits one tile: calls body(member, head) with that head's tokens loaded.
  template <class Body>
  void for_each_head_of_tile(const Body& body) const {
    const int tokens = tokens_from(0);
    for (int member = 0; member < task.members; ++member) {
      begin_step(member, 0, tokens);
      if (member == 0) io.load_keys(0, tokens);
      io.load_values(member, 0);
      body(member, io.head(member));
      io.store_outputs(member, 0);
    }
  }

  // `work` is what the step does to each element of the state, in its algorithm's unit.
  void begin_arithmetic(int64_t work) const {
    const Tile& tile = buffers.tile;
    buffers.prefetcher.pace(work * tile.key_dim * tile.columns / kLanes);
  }
};

}  // namespace gdn::cpu::GDN_ISA
