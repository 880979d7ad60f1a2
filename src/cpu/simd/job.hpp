// One task with all that it needs to run.
#pragma once

#include "cpu/simd/lookahead.hpp"

namespace gdn::cpu::GDN_ISA {

// A sequence's snapshots, by rising position.
class Snapshots {
 public:
  Snapshots(const Problem& problem, const Sequence& sequence, std::span<const int64_t> order)
      : problem_(&problem), start_(sequence.start), order_(order) {
    order_ = order_.first(count_before(sequence.length));
    order_ = order_.subspan(count_before(0));
  }

  [[nodiscard]] size_t size() const { return order_.size(); }
  [[nodiscard]] int64_t token(size_t i) const {
    return problem_->snapshot_at.index(order_[i]) - start_;
  }
  [[nodiscard]] int64_t slot(size_t i) const { return problem_->snapshot_slot(order_[i]); }

  [[nodiscard]] Snapshots within(int64_t first, int64_t tokens) const {
    Snapshots part = *this;
    part.order_ = order_.first(count_before(first + tokens)).subspan(count_before(first));
    return part;
  }

 private:
  [[nodiscard]] size_t count_before(int64_t position) const {
    size_t low = 0;
    for (size_t high = size(); low < high;) {
      const size_t middle = (low + high) / 2;
      if (token(middle) < position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  const Problem* problem_;
  int64_t start_;
  std::span<const int64_t> order_;
};

struct Job {
  const Problem& problem;
  const Task& task;
  const Task* next_task;  // of this share, if any
  const Scratch& scratch;
  Prefetcher& prefetcher;
  TaskIo io;
  Snapshots snapshots;

  [[nodiscard]] Buffers& buffers() const { return scratch.buffers(); }

  [[nodiscard]] States states(gdn_state_layout layout) const {
    return {problem.options, task, layout, buffers()};
  }

  [[nodiscard]] int tokens_from(int64_t first) const {
    return static_cast<int>(std::min<int64_t>(kChunkTokens, task.sequence.length - first));
  }

  // Begins a step that does `work` units on each element of the state. Meanwhile the step
  // at (member, first) is fetched, or the next task's first step if this task has no such step.
  void fetch_during(int64_t work, int member, int64_t first) const {
    prefetcher.clear();
    if (member < task.members && (first == 0 || first < task.sequence.length)) {
      Lookahead(problem, task, scratch, prefetcher).add_step(member, first);
    } else if (next_task != nullptr) {
      Lookahead(problem, *next_task, scratch, prefetcher).add_step(0, 0);
    }
    const Tile& tile = buffers().tile;
    prefetcher.pace(work * tile.key_dim * tile.columns / kLanes);
  }
};

}  // namespace gdn::cpu::GDN_ISA
