// Recognises the layer around an op, by what its nodes compute and not by their names.
#pragma once

#include "fusion/graph.hpp"
#include "fusion/layer.hpp"

namespace gdn::ggml {

struct Match {
  Layer layer;
  Batch batch;
  Operands operands;

  Tensor op;                 // gdnkit's node for ggml_gated_delta_net
  Tensor result;             // the layer's last node
  std::vector<Tensor> rest;  // its others, in the order of computing
  Tensor weight;             // any one of its weights
};

// Throws Mismatch unless the layer is exactly one that a gdnkit call computes. Changes nothing.
Match match_layer(const Graph& graph, Tensor op);

}  // namespace gdn::ggml
