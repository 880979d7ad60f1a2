#pragma once

#include "core/problem.hpp"

namespace gdn::cpu {

// A depth-first order of a draft tree, for walking it with a short stack of states. A node's
// largest subtree comes last and takes over the node's state; every other child starts a new level.
// Such a child has under half of its parent's descendants, which bounds the levels.
struct TreeOrder {
  static constexpr int kLevels = 11;
  static_assert(1 << (kLevels - 1) >= GDN_MAX_DRAFTS);

  struct Visit {
    int16_t node;
    int16_t parent_level;  // the incoming state is at level 0
    int16_t level;
  };
  Visit visits[GDN_MAX_DRAFTS];

  void build(const Problem& problem, const Sequence& sequence);

 private:
  // Entry 0 is the incoming state and entry t + 1 is token t.
  struct Node {
    int16_t size, largest_child, end, next_free, level;
  };
  Node nodes_[GDN_MAX_DRAFTS + 1];
};

}  // namespace gdn::cpu
