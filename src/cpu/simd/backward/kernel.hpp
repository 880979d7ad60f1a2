// One share's rounds of a backward pass, and the memory in which they meet. cpu/segments.hpp
// explains the rounds.
#pragma once

#include "cpu/simd/backward/head_walk.hpp"

namespace gdn::cpu::GDN_ISA {

class BackwardKernel {
 public:
  // Each share's scratch, the gate's sums of each segment, and the states at the borders.
  static double bytes(const Options& options, const gdn_limits& limits) {
    const auto segments = static_cast<double>(segments_in(limits.tokens));
    double borders = static_cast<double>(segments_in(limits.max_seqlen) - 1) * limits.threads *
                     options.group_size();
    if (borders > 0 && pays_to_split(1, 1, options.key_heads, limits.threads)) {
      // With more tokens than this, no sequence is long enough to be split.
      const int64_t tokens = limits.max_seqlen * limits.threads / options.key_heads;
      const int64_t split = segments_in(std::min(limits.tokens, tokens));
      borders = std::max(borders, 2 * static_cast<double>(split) * options.value_heads);
    }
    const double sums = (static_cast<double>(limits.sequences) + segments) * options.value_heads;
    return static_cast<double>(limits.threads * scratch_bytes(options)) +
           sizeof(float) *
               (sums * sum_floats(options) + borders * static_cast<double>(border_floats(options)));
  }

  static void run_share(const Problem& problem, const BackwardShare& share) {
    const KernelFloatMode mode;
    BackwardKernel(problem, share).run_round();
  }

 private:
  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : walk(arena, options),
          state(arena.take<float>(walk.state_floats)),
          d_states(arena.take<float>(options.group_size() * walk.state_floats)) {}

    HeadWalk::Scratch walk;
    float* state;
    float* d_states;  // one for each head of a group
  };

  static size_t scratch_bytes(const Options& options) {
    Arena arena(nullptr);
    static_cast<void>(Scratch(arena, options));
    return arena.bytes();
  }

  // A state, and the residuals of the segment that led to it.
  static int64_t border_floats(const Options& options) {
    return int64_t{backward_state_rows(options) + kSegmentTokens} * state_pitch(options.value_dim);
  }

  // In whole cache lines.
  static int sum_floats(const Options& options) {
    return options.gate == GDN_GATE_LOG ? 0 : round_up(2 * GateSums::width(options), 16);
  }

  BackwardKernel(const Problem& problem, const BackwardShare& share)
      : problem_(problem),
        options_(problem.options),
        share_(share),
        queue_(problem, share),
        arena_(share.memory + share.index * scratch_bytes(options_)),
        scratch_(arena_, options_),
        sums_(reinterpret_cast<float*>(share.memory + share.count * scratch_bytes(options_))),
        borders_(sums_ + (problem.sequences + segments_in(problem.tokens)) * options_.value_heads *
                             sum_floats(options_)) {}

  // Not inlined, so that no arithmetic can move outside the floating-point mode.
  [[gnu::noinline]] void run_round() {
    new (&scratch_.walk.io->prefetcher) Prefetcher();
    if (share_.round == kSegmentRound) {
      for (Stretch stretch; queue_.pop(stretch);) differentiate(stretch);
    } else if (share_.round == kBorderRound && queue_.splits_sequences()) {
      TaskQueue tasks(problem_, {.shortest = kSegmentTokens + 1},
                      {share_.index, share_.count, nullptr, {}});
      for (Task task; tasks.pop(task);) {
        find_states(task);
        for (int m = 0; m < task.members; ++m) find_gradients(member_of(task, m));
      }
    } else if (share_.round == kSumRound && (problem_.d_A_log || problem_.d_dt_bias)) {
      for (int head = 0; head < options_.value_heads; ++head) {
        if (options_.key_head_of(head) % share_.count == share_.index) store_sums(head);
      }
    }
  }

  [[nodiscard]] State state_at(float* states, int64_t index) const {
    return {states + index * scratch_.walk.state_floats, state_pitch(options_.value_dim)};
  }

  // Before a segment that is not the sequence's first: the task's columns of the state, or of its
  // gradient. Unless sequences are split, a share keeps only the states of the group in hand.
  [[nodiscard]] State border(const Task& task, int64_t segment, bool gradient = false) const {
    const int64_t members = options_.group_size();
    int64_t group =
        share_.index * (segments_in(std::min(problem_.longest, problem_.tokens)) - 1) + segment - 1;
    if (queue_.splits_sequences()) {
      group =
          (2 * border_number(task.sequence, segment) + (gradient ? 1 : 0)) * options_.key_heads +
          task.key_head;
    }
    return {borders_ + (group * members + task.first_member) * border_floats(options_) +
                task.first_column,
            state_pitch(options_.value_dim)};
  }

  // Null for a sequence's last segment.
  [[nodiscard]] Matrix residuals_of(const Task& task, int64_t segment) const {
    if (segment + 1 == segments_in(task.sequence.length)) return {};
    const State after = border(task, segment + 1);
    return {after.row(backward_state_rows(options_)), after.pitch};
  }

  [[nodiscard]] GateSums sums_of(const Sequence& sequence, int64_t segment, int head) const {
    const int floats = sum_floats(options_);
    float* sums =
        sums_ + (segment_number(sequence, segment) * options_.value_heads + head) * floats;
    return {sums, sums + floats / 2};
  }

  [[nodiscard]] Task member_of(Task task, int member) const {
    task.first_member += member;
    task.members = 1;
    task.closes_group = task.first_member == options_.group_size() - 1;
    return task;
  }

  [[nodiscard]] State state_before(const HeadWalk& walk, const Task& task, int64_t segment) const {
    if (segment > 0) return border(task, segment);
    walk.load(problem_.state_in, task.sequence.read_slot, state_at(scratch_.state, 0));
    return state_at(scratch_.state, 0);
  }

  // The border that the walk after this one starts from, if any.
  [[nodiscard]] State upcoming(Task task, int64_t segment) const {
    if (task.closes_group) --segment;
    task.first_member = task.closes_group ? 0 : task.first_member + 1;
    return segment > 0 ? border(task, segment) : State{};
  }

  void find_states(const Task& heads) const {
    for (int64_t segment = 0; segment + 1 < segments_in(heads.sequence.length); ++segment) {
      for (int m = 0; m < heads.members; ++m) {
        const Task task = member_of(heads, m);
        const HeadWalk walk(problem_, task, scratch_.walk, m > 0);
        walk.advance(segment, state_before(walk, task, segment), border(task, segment + 1),
                     residuals_of(task, segment));
      }
    }
  }

  void find_gradients(const Task& task) const {
    const HeadWalk walk(problem_, task, scratch_.walk, false);
    const State d_state = state_at(scratch_.d_states, 0);
    walk.load(problem_.d_state_out, task.sequence.index, d_state);
    for (int64_t segment = segments_in(task.sequence.length) - 1; segment > 0; --segment) {
      walk.retreat(segment, d_state);
      walk.copy(border(task, segment, true), d_state);
    }
  }

  void differentiate(const Stretch& stretch) const {
    const Task group{stretch.sequence,  stretch.key_head, 0, options_.group_size(), 0,
                     options_.value_dim};
    if (!queue_.splits_sequences()) find_states(group);
    for (int64_t segment = stretch.end_segment - 1; segment >= stretch.first_segment; --segment) {
      for (int m = 0; m < group.members; ++m) differentiate(member_of(group, m), segment);
    }
  }

  void differentiate(const Task& task, int64_t segment) const {
    const Sequence& sequence = task.sequence;
    const HeadWalk walk(problem_, task, scratch_.walk, task.first_member > 0);
    const State d_state = state_at(scratch_.d_states, task.first_member);
    if (segment + 1 == segments_in(sequence.length)) {
      walk.load(problem_.d_state_out, sequence.index, d_state);
    } else if (queue_.splits_sequences()) {
      walk.copy(d_state, border(task, segment + 1, true));
    }
    const GateSums sums = sums_of(sequence, segment, walk.head());
    fill_row(sums.d_A_log, sum_floats(options_), 0);
    walk.differentiate(segment, state_before(walk, task, segment), residuals_of(task, segment),
                       d_state, sums, upcoming(task, segment));
    if (segment == 0) walk.save(problem_.d_state_in, sequence.index, d_state);
  }

  // In fp64, and in an order that the number of threads has no say in.
  void store_sums(int head) const {
    const bool by_channel = problem_.d_dt_bias.channel_stride != 0;
    double d_A_log = 0;
    double d_dt_bias[GDN_MAX_HEAD_DIM] = {};
    for (int64_t n = 0; n < problem_.sequences; ++n) {
      const Sequence sequence = problem_.sequence(n);
      for (int64_t segment = 0; segment < segments_in(sequence.length); ++segment) {
        const GateSums sums = sums_of(sequence, segment, head);
        for (int i = 0; i < GateSums::width(options_); ++i) {
          d_A_log += sums.d_A_log[i];
          d_dt_bias[by_channel ? i : 0] += sums.d_dt_bias[i];
        }
      }
    }
    const auto put = [&](const Tensor& tensor, const double* values, int count) {
      if (!tensor) return;
      float* row = scratch_.walk.io->staging[0];
      for (int i = 0; i < count; ++i) row[i] = static_cast<float>(values[i]);
      store_row(channels_of(tensor, tensor.at(0, head), 0, count), row);
    };
    put(problem_.d_A_log, &d_A_log, 1);
    put(problem_.d_dt_bias, d_dt_bias, by_channel ? options_.key_dim : 1);
  }

  const Problem& problem_;
  const Options& options_;
  const BackwardShare& share_;
  StretchQueue queue_;
  Arena arena_;
  Scratch scratch_;
  float* sums_;
  float* borders_;
};

}  // namespace gdn::cpu::GDN_ISA
