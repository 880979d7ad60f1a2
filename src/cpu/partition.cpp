#include "cpu/partition.hpp"

#include <algorithm>

namespace gdn::cpu {
namespace {

// Fetching and storing a state takes about as long as this many tokens.
constexpr uint64_t kStateCost = 4;

// Whoever overwrites a group's q and k history must be the last to read it, and shares cannot wait.
bool updates_shared_history(const Problem& problem) {
  const auto in_place = [](const Conv& conv) {
    return conv.history_out.is(conv.history_in) || conv.snapshots.is(conv.history_in);
  };
  return in_place(problem.conv[kQuery]) || in_place(problem.conv[kKey]);
}

}  // namespace

TaskQueue::TaskQueue(const Problem& problem, Lengths lengths, const Share& share)
    : problem_(problem), lengths_(lengths) {
  const Options& options = problem.options;
  // The norm needs a whole head's output, and a compact slot has one log for all its columns.
  const bool whole_heads = problem.normalizes() || problem.has_compact_states();
  blocks_per_head_ = whole_heads ? 1 : (options.value_dim + kColumnBlock - 1) / kColumnBlock;
  blocks_per_atom_ = updates_shared_history(problem) ? blocks_per_head_ * options.group_size() : 1;
  atoms_per_sequence_ = options.value_heads * blocks_per_head_ / blocks_per_atom_;

  uint64_t total = 0;
  for (int64_t n = 0; n < problem.sequences; ++n) total += atom_cost(problem.named_sequence(n));
  total *= atoms_per_sequence_;
  const auto boundary = [&](uint64_t index) {
    return total / share.count * index + total % share.count * index / share.count;
  };
  share_begin_ = boundary(share.index);
  share_end_ = boundary(share.index + 1);
}

// 0 for a sequence that is not this queue's, or has nothing to do.
uint64_t TaskQueue::atom_cost(const Sequence& named) const {
  return lengths_.holds(named.length) && !problem_.is_idle(named) ? named.length + kStateCost : 0;
}

bool TaskQueue::enter_next_sequence() {
  if (next_sequence_ == problem_.sequences || cost_so_far_ >= share_end_) return false;
  sequence_ = problem_.named_sequence(next_sequence_++);
  const uint64_t cost = atom_cost(sequence_);
  if (cost == 0) return true;
  const auto blocks_before = [&](uint64_t point) {
    if (point <= cost_so_far_) return 0;
    const uint64_t atoms = (point - cost_so_far_ + cost - 1) / cost;
    return static_cast<int>(std::min<uint64_t>(atoms, atoms_per_sequence_)) * blocks_per_atom_;
  };
  block_ = blocks_before(share_begin_);
  end_block_ = blocks_before(share_end_);
  cost_so_far_ += cost * atoms_per_sequence_;
  return true;
}

bool TaskQueue::pop(Task& task) {
  while (block_ == end_block_) {
    if (!enter_next_sequence()) return false;
  }
  const Options& options = problem_.options;
  const int group_size = options.group_size();
  const int head = block_ / blocks_per_head_;
  const int first_block = block_ % blocks_per_head_;
  const int whole_heads = first_block == 0 ? (end_block_ - block_) / blocks_per_head_ : 0;

  task.sequence = sequence_;
  task.key_head = head / group_size;
  task.first_member = head % group_size;
  task.first_column = first_block * kColumnBlock;
  if (whole_heads > 0) {
    task.members = std::min({whole_heads, group_size - task.first_member, kMaxTaskHeads});
    task.columns = options.value_dim;
    block_ += task.members * blocks_per_head_;
  } else {
    const int blocks = std::min(end_block_ - block_, blocks_per_head_ - first_block);
    task.members = 1;
    task.columns = std::min(blocks * kColumnBlock, options.value_dim - task.first_column);
    block_ += blocks;
  }
  task.closes_group = block_ % (group_size * blocks_per_head_) == 0;
  return true;
}

}  // namespace gdn::cpu
