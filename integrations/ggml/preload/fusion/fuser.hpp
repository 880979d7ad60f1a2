// Rewrites a graph before it is given memory, so that each layer in it is one node.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "fusion/match.hpp"

namespace gdn::ggml {

// Tensors with their fields as they were.
using Originals = std::vector<std::pair<Tensor, std::vector<std::byte>>>;

void restore(const Originals& originals);

// What one trial vouches for: a layer without its weights, its ops, and the traits of its batch.
using Kind = std::tuple<const Host*, Layer, std::string, std::array<bool, 4>>;

// Its caller holds a lock.
class Fuser {
 public:
  // `compute_op` marks the nodes that stand in for ggml's op.
  Fuser(Compute compute_op, const Target& target) : compute_op_(compute_op), target_(target) {}

  // Returns how many layers it fused, and says why it left any other.
  int fuse(const Host& host, ggml_cgraph* nodes, bool is_observed);

  // For a graph that will not run: it says nothing and checks no results, so it must be undone.
  Originals fuse_for_measuring(const Host& host, ggml_cgraph* nodes);

 private:
  struct Findings {
    std::vector<Match> matches;
    std::vector<std::string> reasons;  // against the other layers
  };

  // `vet` turns a layer down by throwing.
  Findings find_layers(const Graph& graph, const std::function<void(const Match&)>& vet) const;
  const PlannedLayer& planned(const Layer& layer);
  void check(const Graph& graph, const Match& match);
  void rewrite(const Graph& graph, const Match& match);

  Compute compute_op_;
  Target target_;
  // ggml does not say when a graph dies, so these live as long as the process.
  std::map<Layer, gdnkit::Plan> layers_;
  std::map<Kind, bool> verdicts_;
};

}  // namespace gdn::ggml
