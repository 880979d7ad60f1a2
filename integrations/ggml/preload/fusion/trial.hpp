// Runs a copy of ggml's own nodes for a layer beside the fused node, on the layer's real weights
// and on seeded inputs and caches.
#pragma once

#include "fusion/match.hpp"

namespace gdn::ggml {

// Whether the outputs and the rows of the caches agree to this relative error.
bool passes_trial(const Graph& graph, const Match& match, const PlannedLayer& layer,
                  double tolerance);

}  // namespace gdn::ggml
