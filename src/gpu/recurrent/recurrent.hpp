// The recurrence token by token in fp32, for decode, `reproducible` and any shape.
// A block keeps some value columns of one head's state in registers from first token to last.
#pragma once

#include "gpu/recurrent/staging.hpp"
#include "gpu/recurrent/tree_walk.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class RecurrentKernel {
 public:
  static constexpr int kMaxThreads = PatchShape::kMaxThreads;
  static constexpr int kMinBlocks = 3;

  static Grid grid(const Job& job) {
    const Options& options = job.problem.options;
    const PatchShape shape(options);
    const int staged_bytes = kStagedTokens * StagedLayout(options, shape).size * int{sizeof(float)};
    return {shape.blocks(job.problem), shape.threads, int{sizeof(Ancestry)} + staged_bytes};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const PatchPlace place(job.problem.options, block);
    const Entry entry = job.entry(place.sequence);
    if (entry.faults != 0 || job.takes_chunks(entry.sequence.length)) return;
    RecurrentKernel(job, block, place, entry.sequence).walk_sequence();
  }

 private:
  GDN_DEVICE RecurrentKernel(const Job& job, const Block& block, const PatchPlace& place,
                             const Sequence& sequence)
      : job_(job),
        problem_(job.problem),
        options_(job.problem.options),
        block_(block),
        place_(place),
        sequence_(sequence),
        ancestry_(block.shared_as<Ancestry>()),
        staging_(job, block, place, reinterpret_cast<float*>(&ancestry_ + 1)) {}

  [[nodiscard]] GDN_DEVICE bool is_tree() const {
    return problem_.parent_ids && sequence_.length > 0;
  }
  [[nodiscard]] GDN_DEVICE TreeWalk tree() const { return {job_, sequence_}; }

  // A chain is a single path.
  GDN_DEVICE void walk_sequence() {
    if (is_tree()) {
      ancestry_.load(block_, sequence_.length,
                     [&](int t) { return problem_.parent(sequence_, t); });
    }
    int position = 0;
    do {
      const Path path = is_tree() ? tree().path_from(position, block_, ancestry_)
                                  : Path{sequence_.length, 0, 0, -1};
      const bool from_fork = path.start_level >= 0;
      patch_.load(options_, place_, from_fork ? job_.fork_states : problem_.state_in,
                  from_fork ? tree().fork_slot(path.start_level) : sequence_.read_slot);
      walk(path);
      store_after(path);
      position = is_tree() ? tree().position_after(path) : 0;
    } while (is_tree() && position < tree().finish());
  }

  GDN_DEVICE void store_after(const Path& path) {
    const Tensor* to = &problem_.state_out;
    int64_t slot = sequence_.write_slot;
    if (is_tree() && tree().ends_in_own_snapshot(path)) {
      to = &problem_.snapshots;
      slot = sequence_.read_slot;
    } else if (is_tree() && !tree().ends_in_final_state(path)) {
      to = &job_.fork_states;
      slot = tree().fork_slot(tree().end_level(path));
    }
    patch_.store(options_, place_, *to, slot);
  }

  GDN_DEVICE void walk(const Path& path) {
    for (int64_t done = 0; done < path.steps; done += kStagedTokens) {
      const auto count = static_cast<int>(lesser<int64_t>(kStagedTokens, path.steps - done));
      const auto token_at = [&](int i) {
        return sequence_.start + (problem_.parent_ids ? ancestry_.on_path(done + i) : done + i);
      };
      if (done > 0) barrier();
      staging_.fill(count, token_at);
      barrier();
      GDN_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        const Quad u = step(i);
        if (done + i >= path.replayed) emit(i, token_at(i), u);
      }
    }
  }

  // S <- diag(decay) S;  u = beta (v - S^T k);  S <- S + k u^T
  GDN_DEVICE Quad step(int i) {
    patch_.decay(staging_.decay(i));
    const KeySlice key = staging_.key(i);
    const Quad recalled = patch_.read(key, place_.lanes);
    Quad u = staging_.values(i);
    GDN_UNROLL
    for (int v = 0; v < kQuad; ++v) u[v] = staging_.beta(i) * (u[v] - recalled[v]);
    patch_.write(key, u);
    return u;
  }

  // o = S^T q, and what else the call wants of this token.
  GDN_DEVICE void emit(int i, int64_t token, const Quad& u) {
    const int values = options_.value_dim;
    place_.store_values(token_plane(problem_.o, sequence_.index, token, 1, place_.head, values),
                        patch_.read(staging_.query(i), place_.lanes));
    if (job_.writes_journal()) {
      place_.store_values(dense_plane(job_.new_journal().update(place_.head, token), 1, values), u);
    }
    for (int32_t m = job_.first_snapshot(token); m >= 0; m = job_.schedule.next_snapshot[m]) {
      if (m == tree().late_snapshot()) continue;
      patch_.store(options_, place_, problem_.snapshots, problem_.snapshot_slot(m));
    }
  }

  const Job& job_;
  const Problem& problem_;
  const Options& options_;
  const Block& block_;
  const PatchPlace& place_;
  const Sequence& sequence_;
  Ancestry& ancestry_;
  Staging staging_;
  Patch patch_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
