// A depth-first order of a draft tree, for walking it with a short stack of states. A node's
// largest subtree comes last and takes over the node's level; every other child starts a new one.
// Such a child has under half of its parent's descendants, which bounds the levels.
#pragma once

#include "core/problem.hpp"

namespace gdn {

constexpr int kTreeLevels = 11;
static_assert(1 << (kTreeLevels - 1) >= GDN_MAX_DRAFTS);

struct TreeVisit {
  int16_t node;
  int16_t parent_level;  // the incoming state is at level 0
  int16_t level;
};

struct TreeNode {
  int16_t size;            // of its subtree
  int16_t largest_child;   // 0: it is a leaf
  int16_t end, next_free;  // its subtree's visits
  int16_t level;
};

// Fills a visit for each token, and one node more: node 0 is the incoming state, and node t + 1
// is token t.
[[gnu::always_inline]] GDN_HOST_DEVICE inline void order_tree(const Parents& parents,
                                                              const Sequence& sequence,
                                                              TreeNode* nodes, TreeVisit* visits) {
  const auto length = static_cast<int16_t>(sequence.length);
  for (int entry = 0; entry <= length; ++entry) nodes[entry] = {1, 0, length, 0, 0};
  for (int16_t entry = length; entry > 0; --entry) {
    TreeNode& parent = nodes[parents.parent(sequence, entry - 1) + 1];
    parent.size += nodes[entry].size;
    if (parent.largest_child == 0 || nodes[entry].size > nodes[parent.largest_child].size) {
      parent.largest_child = entry;
    }
  }

  for (int16_t entry = 1; entry <= length; ++entry) {
    TreeNode& parent = nodes[parents.parent(sequence, entry - 1) + 1];
    TreeNode& node = nodes[entry];
    const bool largest = parent.largest_child == entry;
    const int position = largest ? parent.end - node.size : parent.next_free;
    if (!largest) parent.next_free += node.size;
    node.end = position + node.size;
    node.next_free = position + 1;
    node.level = parent.level + (largest ? 0 : 1);
    visits[position] = {static_cast<int16_t>(entry - 1), parent.level, node.level};
  }
}

}  // namespace gdn
