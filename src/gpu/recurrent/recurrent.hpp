// The recurrence token by token in fp32, for decode, `reproducible` and any shape.
// A block keeps some value columns of one head's state in registers from first token to last.
#pragma once

#include "gpu/recurrent/ancestry.hpp"
#include "gpu/recurrent/staging.hpp"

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
  // A chain is one leg. A tree starts a new one wherever a token's parent is not the token before
  // it: from the incoming state again, through the token's ancestors, then down the chain from it.
  // So each token gets the very arithmetic of its ancestors run as a chain.
  struct Leg {
    int ancestors;
    int64_t first, end;
  };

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

  GDN_DEVICE void walk_sequence() {
    if (problem_.parent_ids) {
      ancestry_.load(block_, sequence_.length,
                     [&](int t) { return problem_.parent(sequence_, t); });
    }
    int64_t done = 0;
    do {
      const Leg leg = leg_from(done);
      patch_.load(options_, place_, problem_.state_in, sequence_.read_slot);
      walk(leg);
      done = leg.end;
    } while (done < sequence_.length);
    patch_.store(options_, place_, problem_.state_out, sequence_.write_slot);
  }

  [[nodiscard]] GDN_DEVICE Leg leg_from(int64_t first) const {
    if (!problem_.parent_ids || sequence_.length == 0) return {0, 0, sequence_.length};
    Leg leg = {ancestry_.trace(block_, first, false), first, first + 1};
    while (leg.end < sequence_.length && ancestry_.parent(leg.end) == leg.end - 1) ++leg.end;
    return leg;
  }

  GDN_DEVICE void walk(const Leg& leg) {
    const int64_t steps = leg.ancestors + leg.end - leg.first;
    for (int64_t done = 0; done < steps; done += kStagedTokens) {
      const auto count = static_cast<int>(lesser<int64_t>(kStagedTokens, steps - done));
      const auto token_at = [&](int i) {
        const int64_t beyond = done + i - leg.ancestors;
        return sequence_.start + (beyond < 0 ? ancestry_.on_path(done + i) : leg.first + beyond);
      };
      if (done > 0) barrier();
      staging_.fill(count, token_at);
      barrier();
      GDN_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        const Quad u = step(i);
        if (done + i >= leg.ancestors) emit(i, token_at(i), u);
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
