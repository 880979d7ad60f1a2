#include "fusion/graph.hpp"

#include <algorithm>

namespace gdn::ggml {

Graph::Graph(const Host& host, ggml_cgraph* graph) : host_(host) {
  const int count = host.api().graph_n_nodes(graph);
  links_.reserve(2 * count);
  for (int position = 0; position < count; ++position) {
    const Tensor node = nodes_.emplace_back(host.api().graph_node(graph, position));
    links_[node.get()].position = position;
    for (const Tensor source : node.sources()) {
      // A cast is its own second source.
      if (source && source != node) links_[source.get()].users.push_back(node);
    }
  }
}

bool Graph::is_view(Tensor t) const {
  const std::string_view name = op(t);
  return name == "VIEW" || name == "RESHAPE" || name == "TRANSPOSE" || name == "PERMUTE";
}

std::vector<Tensor> Graph::accessors(Tensor t) const {
  std::vector<Tensor> found;
  for (const Tensor user : users(t)) {
    for (const Tensor node : is_view(user) ? accessors(user) : std::vector{user}) {
      if (std::ranges::find(found, node) == found.end()) found.push_back(node);
    }
  }
  std::ranges::sort(found, {}, [&](Tensor node) { return position(node); });
  return found;
}

}  // namespace gdn::ggml
