// A call's indices once they have been checked, as tables in the workspace. Kernels trust them.
#pragma once

#include "core/journal.hpp"
#include "core/kernel.hpp"
#include "core/tree_order.hpp"
#include "gpu/basics.hpp"

namespace gdn::gpu {

struct Entry {
  Sequence sequence;
  int32_t faults;               // gdn_fault bits; a sequence with any is skipped
  int32_t first_snapshot = -1;  // of its list in SnapshotLinks
  int32_t own_snapshot = -1;    // the one that goes to the slot which it reads
  // Chunks are numbered through the call, with gaps. This never falls from one entry to the next.
  int64_t first_chunk = 0;
};

// An empty sequence may have a state to copy, which is the recurrent kernel's work.
GDN_HOST_DEVICE inline bool takes_chunks(Lengths chunked, int64_t length) {
  return length > 0 && chunked.holds(length);
}

struct Schedule {
  Entry* entries;
  int64_t sequences;
  Lengths chunked;

  [[nodiscard]] GDN_HOST_DEVICE bool takes_chunks(int64_t length) const {
    return gpu::takes_chunks(chunked, length);
  }
};

// The snapshots of each token and of each sequence, as linked lists that end at -1.
// All are null in a call without any.
struct SnapshotLinks {
  int32_t *first_of_token, *next_of_token, *next_of_sequence;

  [[nodiscard]] GDN_HOST_DEVICE int32_t first(int64_t token) const {
    return first_of_token != nullptr ? as_global(first_of_token)[token] : -1;
  }
};

// The recurrent kernel reaches a branch of a small tree by replaying its ancestors. In a larger one
// it keeps the states of forks in the workspace, at as many levels as leave only small subtrees.
constexpr int kSmallTree = 64;

GDN_HOST_DEVICE constexpr int fork_levels(int64_t nodes) {
  int levels = 0;
  while (lesser<int64_t>(nodes, GDN_MAX_DRAFTS) > kSmallTree << levels) ++levels;
  return levels;
}

// What order_tree gives for large trees. Null in a call that can have none.
struct TreeOrders {
  TreeNode* all_nodes;
  TreeVisit* all_visits;

  [[nodiscard]] GDN_HOST_DEVICE bool has(const Sequence& sequence) const {
    return all_nodes != nullptr && sequence.length > kSmallTree;
  }
  // Each sequence has one node more than it has tokens.
  [[nodiscard]] GDN_HOST_DEVICE TreeNode* nodes(const Sequence& sequence) const {
    return as_global(all_nodes) + sequence.start + sequence.index;
  }
  [[nodiscard]] GDN_HOST_DEVICE TreeVisit* visits(const Sequence& sequence) const {
    return as_global(all_visits) + sequence.start;
  }
};

}  // namespace gdn::gpu
