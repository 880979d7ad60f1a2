// Cuts a problem into tasks, and gives each share a run of them of equal cost.
#pragma once

#include "core/kernel.hpp"

namespace gdn::cpu {

// Value heads of one group advance together, so that q, k and their products are prepared once.
// More than this many states would fall out of the second-level cache.
constexpr int kMaxTaskHeads = 4;

// One sequence, through some columns of some value heads that read one key head.
struct Task {
  Sequence sequence;
  int key_head = 0;
  int first_member = 0;
  int members = 0;
  int first_column = 0;
  int columns = 0;
  bool closes_group = false;  // it writes what the group has in common
};

class TaskQueue {
 public:
  // Of the sequences of these lengths.
  TaskQueue(const Problem& problem, Lengths lengths, const Share& share);

  // False when the share has none left.
  bool pop(Task& task);

 private:
  [[nodiscard]] uint64_t atom_cost(const Sequence& named) const;
  bool enter_next_sequence();

  const Problem& problem_;
  Lengths lengths_;
  int blocks_per_head_;
  int blocks_per_atom_;  // shares meet only at multiples of this
  int atoms_per_sequence_;
  uint64_t share_begin_ = 0, share_end_ = 0;  // on a line along which all atoms lie by their cost
  uint64_t cost_so_far_ = 0;
  int64_t next_sequence_ = 0;
  Sequence sequence_;
  int block_ = 0, end_block_ = 0;
};

}  // namespace gdn::cpu
