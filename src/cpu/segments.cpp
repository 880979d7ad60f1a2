#include "cpu/segments.hpp"

#include <algorithm>

namespace gdn::cpu {
namespace {

// Beyond its tokens, a segment has states to fetch and a chunk to fill up.
constexpr int64_t kSegmentCost = 8;

int64_t cost_of(const Stretch& stretch) {
  const int64_t end = std::min(stretch.sequence.length, stretch.end_segment * kSegmentTokens);
  return end - stretch.first_segment * kSegmentTokens +
         (stretch.end_segment - stretch.first_segment) * kSegmentCost;
}

}  // namespace

StretchQueue::StretchQueue(const Problem& problem, const BackwardShare& share)
    : problem_(problem), share_(share) {
  const int key_heads = problem.options.key_heads;
  int64_t longest = 0;
  for (int64_t n = 0; n < problem.sequences; ++n) {
    const Sequence sequence = problem.sequence(n);
    longest = std::max(longest, sequence.length);
    total_cost_ += key_heads * cost_of({sequence, 0, 0, segments_in(sequence.length)});
  }
  splits_ = !share.on_its_own &&
            pays_to_split(longest, problem.first_padding_token(), key_heads, share.count);
}

// The next stretch of any share.
bool StretchQueue::step(Stretch& stretch) {
  if (next_sequence_ == problem_.sequences) return false;
  const Sequence sequence = problem_.sequence(next_sequence_);
  const int64_t segments = segments_in(sequence.length);
  stretch = {sequence, next_head_, next_segment_, splits_ ? next_segment_ + 1 : segments};
  next_segment_ = stretch.end_segment % segments;
  if (next_segment_ == 0 && ++next_head_ == problem_.options.key_heads) {
    next_head_ = 0;
    ++next_sequence_;
  }
  return true;
}

// The stretches lie end to end by their cost, and each goes to the share that holds its middle.
bool StretchQueue::pop(Stretch& stretch) {
  while (step(stretch)) {
    const int64_t cost = cost_of(stretch);
    const int64_t middle = cost_so_far_ + cost / 2;
    cost_so_far_ += cost;
    const int64_t owner =
        share_.on_its_own ? stretch.key_head % share_.count : middle * share_.count / total_cost_;
    if (owner == share_.index) return true;
  }
  return false;
}

}  // namespace gdn::cpu
