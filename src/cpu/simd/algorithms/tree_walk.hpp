// Takes one value head through a draft tree depth first, each stretch without branches as a chain
// from its parent's state. A node costs the same at any depth.
#pragma once

#include "cpu/simd/algorithms/step.hpp"

namespace gdn::cpu::GDN_ISA {

template <class Algorithm>
class TreeWalk {
 public:
  struct Scratch {
    Scratch(Arena& arena, const Options& options, bool drafts)
        : nodes(arena.take<TreeNode>(drafts ? GDN_MAX_DRAFTS + 1 : 0)),
          visits(arena.take<TreeVisit>(drafts ? GDN_MAX_DRAFTS : 0)),
          levels(arena, options, drafts ? kTreeLevels : 0),
          last(arena, options, drafts ? 1 : 0) {}

    TreeNode* nodes;
    TreeVisit* visits;
    StateBuffers levels, last;
  };

  TreeWalk(const Job& job, const Scratch& scratch, Algorithm& algorithm)
      : job_(job),
        problem_(job.problem),
        sequence_(job.task.sequence),
        scratch_(scratch),
        states_(job.states(Algorithm::layout(problem_.options))),
        algorithm_(algorithm) {
    order_tree(problem_, sequence_, scratch.nodes, scratch.visits);
  }

  void run(int member) const {
    const int head = job_.io.head(member);
    const bool writes_state = problem_.writes_state(sequence_);
    job_.begin_step(member, 0, sequence_.length);
    State levels[kTreeLevels];
    levels[0] = job_.incoming(states_, head, states_.in_scratch(scratch_.levels[0]));
    job_.begin_arithmetic(Algorithm::work(1, true) * sequence_.length);

    State last;
    for (int position = 0, tokens = 0; position < sequence_.length; position += tokens) {
      const TreeVisit& visit = scratch_.visits[position];
      tokens = stretch_at(position);
      // The last token is a leaf. Its state is set aside, as other roots may yet read the slot.
      const bool is_last = visit.node + tokens == sequence_.length;
      const State to =
          states_.in_scratch(is_last ? scratch_.last[0] : scratch_.levels[visit.level]);
      const bool updates = is_last ? writes_state : has_children(position + tokens - 1);
      job_.io.load_keys(visit.node, tokens);
      algorithm_.prepare_keys();
      job_.io.load_values(member, visit.node);
      (is_last ? last : levels[visit.level]) =
          algorithm_.advance({head, visit.node, job_.state_snapshots(visit.node, tokens),
                              levels[visit.parent_level], to, to, updates});
      job_.io.store_outputs(member, visit.node);
    }
    states_.save(problem_.state_out, sequence_.write_slot, head, last);
  }

 private:
  [[nodiscard]] bool has_children(int position) const {
    return scratch_.nodes[scratch_.visits[position].node + 1].size > 1;
  }

  // How many visits from this one on are consecutive tokens, each the only child of the one before.
  [[nodiscard]] int stretch_at(int position) const {
    const TreeVisit* visits = scratch_.visits + position;
    int tokens = 1;
    while (tokens < kChunkTokens && has_children(position + tokens - 1) &&
           visits[tokens].node == visits->node + tokens && visits[tokens].level == visits->level) {
      ++tokens;
    }
    return tokens;
  }

  const Job& job_;
  const Problem& problem_;
  const Sequence& sequence_;
  const Scratch& scratch_;
  States states_;
  Algorithm& algorithm_;
};

}  // namespace gdn::cpu::GDN_ISA
