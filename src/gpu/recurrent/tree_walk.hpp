// The order in which the recurrent kernel takes a tree, as paths that each start from a state in
// memory and may leave one there. So each token gets the very arithmetic of its ancestors run as a
// chain.
//
// Positions 0 to length - 1 are the tokens, in a large tree depth first. Two more follow, for what
// may overwrite the incoming state and so has to wait until no path starts from it any more: the
// final state, and the snapshot that goes to the slot which the sequence reads.
#pragma once

#include "gpu/recurrent/ancestry.hpp"
#include "gpu/recurrent/arguments.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct Path {
  int64_t steps;
  int replayed;     // its first steps, which only lead up to the new tokens
  int end;          // the position after it
  int start_level;  // of the fork whose state it starts from; -1: the incoming state
};

class TreeWalk {
 public:
  GDN_DEVICE TreeWalk(const RecurrentArguments& args, const Sequence& sequence)
      : args_(args), sequence_(sequence) {}

  // The whole block calls it, with a position below `finish()`.
  [[nodiscard]] GDN_DEVICE Path path_from(int position, const Block& block,
                                          Ancestry& ancestry) const {
    const bool visits = position < length();
    int end = position + 1;
    while (end < length() && args_.parents.parent(sequence_, token_at(end)) == token_at(end - 1) &&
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
    const bool writes = args_.state_out && sequence_.write_slot >= 0;
    if (position == length() && (!writes || ends_in_final_state(path))) ++position;
    if (position == length() + 1 && late_snapshot() < 0) ++position;
    return position;
  }

  [[nodiscard]] GDN_DEVICE int finish() const { return length() + 2; }

  // The snapshot that has to wait, or -1.
  [[nodiscard]] GDN_DEVICE int32_t late_snapshot() const {
    const bool may_wait = args_.parents.parent_ids && args_.snapshots.is(args_.state_in);
    return may_wait ? as_global(args_.check.entries)[sequence_.index].own_snapshot : -1;
  }

  // The earlier trees of the pass need no more slots than either bound.
  [[nodiscard]] GDN_DEVICE int64_t fork_slot(int level) const {
    const int64_t first = lesser((sequence_.start - args_.tokens.pass.first) / kSmallTree,
                                 sequence_.index * args_.fork_levels);
    return level < 0 ? -1 : first + level;
  }

 private:
  [[nodiscard]] GDN_DEVICE int length() const { return static_cast<int>(sequence_.length); }

  [[nodiscard]] GDN_DEVICE int token_at(int position) const {
    if (position == length()) return length() - 1;
    if (position > length()) {
      return static_cast<int>(args_.snapshot_list.snapshot_at.index(late_snapshot()) -
                              sequence_.start);
    }
    if (!args_.orders.has(sequence_)) return position;
    return args_.orders.visits(sequence_)[position].node;
  }

  // The level at which a token's state is kept, or -1.
  [[nodiscard]] GDN_DEVICE int fork_level(int token) const {
    if (token < 0 || !args_.orders.has(sequence_)) return -1;
    const TreeNode* nodes = args_.orders.nodes(sequence_);
    const TreeNode& node = nodes[token + 1];
    const bool forks = node.size > 1 && node.size > 1 + nodes[node.largest_child].size;
    return forks && node.level < fork_levels(sequence_.length) ? node.level : -1;
  }

  const RecurrentArguments& args_;
  const Sequence& sequence_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
