// One task with all that it needs to run.
#pragma once

#include "cpu/simd/lookahead.hpp"
#include "cpu/simd/task_io.hpp"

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

  TaskIo io;
  Snapshots snapshots;

  [[nodiscard]] Buffers& buffers() const { return scratch.buffers(); }

  [[nodiscard]] States states(gdn_state_layout layout) const {
    return {problem.options, task, layout, buffers()};
  }

  [[nodiscard]] int tokens_from(int64_t first) const {
    return static_cast<int>(std::min<int64_t>(kChunkTokens, task.sequence.length - first));
  }

  // A step is `tokens` tokens of one head. While it runs, the step after it is fetched.
  void begin_step(int member, int64_t first, int64_t tokens) const {
    buffers().prefetcher.clear();
    if (member + 1 < task.members) {
      Lookahead(problem, task, scratch).add_step(member + 1, first);
    } else if (first + tokens < task.sequence.length) {
      Lookahead(problem, task, scratch).add_step(0, first + tokens);
    } else if (next_task != nullptr) {
      Lookahead(problem, *next_task, scratch).add_step(0, 0);
    }
    buffers().prefetcher.burst();
    if (first == 0 && tokens > 0) io.load_weights(member);
  }

  // `work` is what the step does to each element of the state, in its algorithm's unit.
  void begin_arithmetic(int64_t work) const {
    const Tile& tile = buffers().tile;
    buffers().prefetcher.pace(work * tile.key_dim * tile.columns / kLanes);
  }
};

}  // namespace gdn::cpu::GDN_ISA
