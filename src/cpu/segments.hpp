// Cuts a backward pass into segments of tokens, and deals them out to the shares.
//
// A segment needs the state before it and the gradient of the state after it, and recomputes all
// else. Usually a share takes a key head's whole sequence: it saves the states on its way to the
// end, and carries the gradient back. If that would leave threads idle, a first round finds both at
// every border, column by column, and then any share can take any segment. The bits are the same.
#pragma once

#include "core/kernel.hpp"

namespace gdn::cpu {

// The states of its chunks have to fit the second-level cache.
constexpr int kSegmentTokens = 96;

enum BackwardRound : int { kBorderRound, kSegmentRound, kSumRound, kBackwardRounds };

// An empty sequence has one, in which the gradient of its state passes through.
constexpr int64_t segments_in(int64_t tokens) {
  return tokens > 0 ? (tokens + kSegmentTokens - 1) / kSegmentTokens : 1;
}

// For each segment but its sequence's first, a number of its own below segments_in(tokens).
constexpr int64_t border_number(const Sequence& sequence, int64_t segment) {
  return sequence.start / kSegmentTokens + segment;
}

// For each segment, a number of its own below sequences + segments_in(tokens).
constexpr int64_t segment_number(const Sequence& sequence, int64_t segment) {
  return sequence.index + border_number(sequence, segment);
}

// Finding the gradient at the borders adds a third to the work.
constexpr bool pays_to_split(int64_t longest, int64_t tokens, int key_heads, int shares) {
  return 2 * longest * shares > 3 * tokens * key_heads;
}

// Segments of one sequence, for the value heads that read one key head.
struct Stretch {
  Sequence sequence;
  int key_head = 0;
  int64_t first_segment = 0, end_segment = 0;
};

class StretchQueue {
 public:
  StretchQueue(const Problem& problem, const BackwardShare& share);

  [[nodiscard]] bool splits_sequences() const { return splits_; }

  // False when the share has none left.
  bool pop(Stretch& stretch);

 private:
  bool step(Stretch& stretch);

  const Problem& problem_;
  const BackwardShare& share_;
  bool splits_ = false;
  int64_t total_cost_ = 0, cost_so_far_ = 0;
  int64_t next_sequence_ = 0, next_segment_ = 0;
  int next_head_ = 0;
};

}  // namespace gdn::cpu
