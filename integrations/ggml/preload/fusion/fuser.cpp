#include "fusion/fuser.hpp"

#include <algorithm>

#include "fusion/subgraph.hpp"
#include "fusion/trial.hpp"
#include "report.hpp"

namespace gdn::ggml {
namespace {

void compute_fused(ggml_tensor* node, int share, int shares, void* layer) {
  try {
    compute_layer(node, *static_cast<const PlannedLayer*>(layer), share, shares);
  } catch (const std::exception& error) {
    fail(error.what());
  }
  if (share == 0) count_computed_node(batch_of(node).tokens);
}

// Layers of one kind differ only in their weights and in the sizes of their batches.
Kind kind_of(const Graph& graph, const Match& match) {
  Layer layer = match.layer;
  layer.rates = layer.dt_bias = layer.norm_weight = nullptr;
  for (Convolution& convolution : layer.convolutions) convolution.weights = nullptr;
  std::string ops;
  for (const Tensor node : match.rest) ops += graph.op(node);
  const auto& [tokens, sequences, rows] = match.batch;
  return {&graph.host(),
          layer,
          ops,
          {tokens > 1, sequences > 1, rows.count > sequences, rows.ages > 1}};
}

// A node cannot be taken out of a graph through ggml's public functions. As an empty view it gets
// no memory, and the workers pass it without a barrier.
void blank(const Graph& graph, Tensor node, Tensor weight) {
  // The leaf that gives a FILL its shape keeps a user, or the scheduler would find it no back end.
  const Tensor shape = graph.op(node) == "FILL" && !node.view_source() ? node.source(0) : Tensor();
  node.op() = graph.host().numbers().view_op;
  node.ne()[0] = 0;
  std::ranges::fill(node.sources(), nullptr);
  node.sources()[0] = node.view_source() = weight.get();
  node.sources()[1] = shape.get();
  node.view_offset() = 0;
  node.buffer() = weight.buffer();
  node.data() = weight.data();
}

}  // namespace

void restore(const Originals& originals) {
  for (const auto& [node, fields] : originals) std::ranges::copy(fields, node.fields().begin());
}

int Fuser::fuse(const Host& host, ggml_cgraph* nodes, bool is_observed) {
  const Graph graph(host, nodes);
  const auto vet = [&](const Match& match) {
    require(!is_observed, "an eval callback may look at the layers' intermediate results");
    check(graph, match);
  };
  const auto [matches, reasons] = find_layers(graph, vet);
  for (const std::string& reason : reasons) say_once("not fused: " + reason);
  for (const Match& match : matches) rewrite(graph, match);
  return static_cast<int>(matches.size());
}

Originals Fuser::fuse_for_measuring(const Host& host, ggml_cgraph* nodes) {
  const Graph graph(host, nodes);
  const auto vet = [&](const Match& match) { planned(match.layer); };
  Originals originals;
  const auto save = [&](Tensor node) {
    originals.emplace_back(node, std::vector(node.fields().begin(), node.fields().end()));
  };
  for (const Match& match : find_layers(graph, vet).matches) {
    std::ranges::for_each(match.rest, save);
    save(match.result);
    rewrite(graph, match);
  }
  return originals;
}

Fuser::Findings Fuser::find_layers(const Graph& graph,
                                   const std::function<void(const Match&)>& vet) const {
  Findings found;
  for (const Tensor node : graph.nodes()) {
    if (node.op() != graph.host().numbers().custom_op ||
        parameter<CustomParameters>(node, 0).compute != compute_op_) {
      continue;
    }
    try {
      Match match = match_layer(graph, node);
      vet(match);
      found.matches.push_back(std::move(match));
    } catch (const std::runtime_error& reason) {
      found.reasons.emplace_back(reason.what());
    }
  }
  return found;
}

const PlannedLayer& Fuser::planned(const Layer& layer) {
  return *layers_.try_emplace(layer, config_for(layer, target_)).first;
}

void Fuser::check(const Graph& graph, const Match& match) {
  const PlannedLayer& layer = planned(match.layer);
  const Kind kind = kind_of(graph, match);
  const double tolerance = target_.precision == GDN_PRECISION_FAST ? 5e-2 : 2e-4;
  if (!verdicts_.contains(kind)) verdicts_[kind] = passes_trial(graph, match, layer, tolerance);
  require(verdicts_[kind], "ggml's own nodes give other results");
}

void Fuser::rewrite(const Graph& graph, const Match& match) {
  for (const Tensor node : match.rest) blank(graph, node, match.weight);
  make_layer_node(match.result, graph.host().numbers(), planned(match.layer), match.batch,
                  match.operands, compute_fused);
}

}  // namespace gdn::ggml
