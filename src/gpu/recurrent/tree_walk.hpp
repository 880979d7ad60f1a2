// The order in which the recurrent kernel takes a tree, as paths that each start from a state in
// memory and may leave one there. So each token gets the very arithmetic of its ancestors run as a
// chain.
//
// Positions 0 to length - 1 are the tokens, in a large tree depth first. Two more follow, for what
// may overwrite the incoming state and so has to wait until no path starts from it any more: the
// final state, and the snapshot that goes to the slot which the sequence reads.
#pragma once

#include "gpu/job.hpp"
#include "gpu/recurrent/ancestry.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct Path {
  int64_t steps;
  int replayed;     // its first steps, which only lead up to the new tokens
  int end;          // the position after it
  int start_level;  // of the fork whose state it starts from; -1: the incoming state
};

class TreeWalk {
 public:
  GDN_DEVICE TreeWalk(const Job& job, const Sequence& sequence)
      : job_(job), problem_(job.problem), sequence_(sequence) {}

  // The whole block calls it, with a position below `finish()`.
  [[nodiscard]] GDN_DEVICE Path path_from(int position, const Block& block,
                                          Ancestry& ancestry) const {
    const bool visits = position < length();
    int end = position + 1;
    while (end < length() && problem_.parent(sequence_, token_at(end)) == token_at(end - 1) &&
           fork_level(token_at(end - 1)) < 0) {
      ++end;
    }
    // Once the tree is done, the states of its forks have been overwritten by later ones.
    const int steps = ancestry.trace(block, token_at(end - 1),
                                     [&](int token) { return visits && fork_level(token) >= 0; });
    return {steps, visits ? steps - (end - position) : steps, end,
            fork_level(ancestry.before_path())};
  }

  // What becomes of the state at the end of a path.
  [[nodiscard]] GDN_DEVICE bool ends_in_own_snapshot(const Path& path) const {
    return path.end == finish();
  }
  [[nodiscard]] GDN_DEVICE bool ends_in_final_state(const Path& path) const {
    return path.end >= length() && token_at(path.end - 1) == length() - 1;
  }
  [[nodiscard]] GDN_DEVICE int end_level(const Path& path) const {
    return fork_level(token_at(path.end - 1));
  }

  [[nodiscard]] GDN_DEVICE int position_after(const Path& path) const {
    int position = path.end;
    const bool writes = problem_.writes_state(sequence_);
    if (position == length() && (!writes || ends_in_final_state(path))) ++position;
    if (position == length() + 1 && late_snapshot() < 0) ++position;
    return position;
  }

  [[nodiscard]] GDN_DEVICE int finish() const { return length() + 2; }

  // The snapshot that has to wait, or -1.
  [[nodiscard]] GDN_DEVICE int32_t late_snapshot() const {
    return problem_.parent_ids && problem_.snapshots.is(problem_.state_in) ? entry().own_snapshot
                                                                           : -1;
  }

  [[nodiscard]] GDN_DEVICE int64_t fork_slot(int level) const {
    return level < 0 ? -1 : entry().first_fork_slot + level;
  }

 private:
  [[nodiscard]] GDN_DEVICE int length() const { return static_cast<int>(sequence_.length); }
  [[nodiscard]] GDN_DEVICE const Entry& entry() const {
    return job_.schedule.entries[sequence_.index];
  }

  [[nodiscard]] GDN_DEVICE int token_at(int position) const {
    if (position == length()) return length() - 1;
    if (position > length()) {
      return static_cast<int>(problem_.snapshot_at.index(late_snapshot()) - sequence_.start);
    }
    if (!job_.is_large_tree(sequence_)) return position;
    return job_.schedule.tree_visits[sequence_.start + position].node;
  }

  // The level at which a token's state is kept, or -1.
  [[nodiscard]] GDN_DEVICE int fork_level(int token) const {
    if (token < 0 || !job_.is_large_tree(sequence_)) return -1;
    const TreeNode* nodes = job_.tree_nodes(sequence_);
    const TreeNode& node = nodes[token + 1];
    const bool forks = node.size > 1 && node.size > 1 + nodes[node.largest_child].size;
    return forks && node.level < fork_levels(sequence_.length) ? node.level : -1;
  }

  const Job& job_;
  const Problem& problem_;
  const Sequence& sequence_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
