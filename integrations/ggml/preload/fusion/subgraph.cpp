#include "fusion/subgraph.hpp"

#include <algorithm>

namespace gdn::ggml {

Tensor Subgraph::absorb(Tensor node) {
  if (!holds(node)) nodes_.push_back(node);
  return node;
}

bool Subgraph::holds(Tensor node) const { return std::ranges::find(nodes_, node) != nodes_.end(); }

Window Subgraph::window(Tensor t, int32_t type) const {
  Tensor base = t;
  while (graph_.is_view(base)) base = base.source(0);
  require(base.view_source() == nullptr, "one of its tensors is computed in place");
  require(t.type() == type && base.type() == type, "one of its tensors has an unusual type");
  const auto is_aligned = [](size_t bytes) { return bytes % kElementBytes == 0; };
  require(is_aligned(t.view_offset()) && std::ranges::all_of(t.nb(), is_aligned),
          "one of its views cuts through elements");
  return {base, static_cast<int64_t>(t.view_offset() / kElementBytes), Order(t)};
}

Tensor Subgraph::origin(Tensor t) {
  const Window shown = window(t);
  if (!shown.is_whole()) return t;
  return graph_.op(shown.base) == "CONT" ? origin(absorb(shown.base).source(0)) : shown.base;
}

Tensor Subgraph::take_if(Tensor t, std::string_view op) {
  const Tensor node = origin(t);
  return graph_.op(node) == op ? absorb(node) : Tensor();
}

Tensor Subgraph::take(Tensor t, std::string_view op, std::string_view part) {
  if (const Tensor node = take_if(t, op)) return node;
  throw Mismatch(std::string(part) + " has " + std::string(graph_.op(origin(t))) + " where " +
                 std::string(op) + " was expected");
}

Tensor Subgraph::find_reader(Tensor t, std::string_view op) const {
  for (const Tensor node : graph_.accessors(t)) {
    if (graph_.op(node) == op) return node;
    if (graph_.op(node) != "CONT") continue;
    if (const Tensor reader = find_reader(node, op)) return reader;
  }
  return {};
}

Window Subgraph::input(Tensor t) {
  Window shown = window(origin(t));
  depend_on(shown.base);
  return shown;
}

const float* Subgraph::weights(Tensor t, std::string_view part) {
  const Window shown = input(t);
  require(graph_.op(shown.base) == "NONE" && shown.order == dense(t.elements()),
          "the weights of " + std::string(part) + " are not a plain tensor");
  require(graph_.host().is_in_host_memory(shown.base), "its weights are not in host memory");
  return static_cast<const float*>(shown.base.data()) + shown.offset;
}

// A view without users would keep its base's memory for the rest of the graph. Views of leaves
// cost nothing, and stay, since llama.cpp looks at some of them to see if it can reuse the graph.
void Subgraph::absorb_views() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (size_t i = 0; i < nodes_.size(); ++i) {
    for (const Tensor source : nodes_[i].sources()) {
      if (!source || !graph_.is_view(source)) continue;
      const auto& users = graph_.users(source);
      if (graph_.op(source.view_source()) != "NONE" &&
          std::ranges::all_of(users, [&](Tensor user) { return holds(user); })) {
        absorb(source);
      }
    }
  }
}

std::vector<Tensor> Subgraph::close(Tensor result) {
  absorb_views();
  for (const Tensor input : inputs_) {
    require(!holds(input), "one of its intermediate results is also an input");
    for (const Tensor node : graph_.accessors(input)) {
      require(node.view_source() != input.get(), "one of its inputs is changed in place");
    }
  }

  const int32_t output_flag = graph_.host().numbers().output_flag;
  std::vector<Tensor> gone;
  for (const Tensor node : nodes_) {
    if (node == result) continue;
    const bool is_private =
        (node.flags() & output_flag) == 0 &&
        std::ranges::all_of(graph_.users(node), [&](Tensor user) { return holds(user); });
    if (!is_private) {
      throw Mismatch("the result of its " + std::string(graph_.op(node)) + " is used elsewhere");
    }
    // A flag says whether a node is computed at all.
    require(node.flags() == (result.flags() & ~output_flag), "its nodes differ in their flags");
    gone.push_back(node);
  }
  std::ranges::sort(gone, {}, [&](Tensor node) { return graph_.position(node); });
  return gone;
}

}  // namespace gdn::ggml
