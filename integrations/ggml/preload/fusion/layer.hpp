// A whole layer as one node: what it holds, and how it becomes a gdnkit call.
#pragma once

#include <array>
#include <gdnkit/gdn.hpp>

#include "fusion/rows.hpp"
#include "layout.hpp"
#include "recipe.hpp"

namespace gdn::ggml {

// The node's sources. q, k, v, g and beta come first, as in the op, but are the raw projections.
// A layer that keeps nothing lacks the last three.
enum Operand : int { kZ = kBeta + 1, kRowIndices, kStates, kHistories, kOperandCount };
using Operands = std::array<Tensor, kOperandCount>;
constexpr int kProjectionCount = kRowIndices;
constexpr int kConvolvedCount = kV + 1;

// NOLINTBEGIN(modernize-use-nullptr): it mistakes the 0 in a defaulted <=> for a pointer

// Where a projection's numbers lie in its source, in elements. Its heads may come in groups.
struct Projection {
  int64_t offset = 0, groups = 1;
  int64_t token_stride = 0, group_stride = 0, head_stride = 0, channel_stride = 0;

  auto operator<=>(const Projection&) const = default;
};

struct Convolution {
  const float* weights = nullptr;
  int64_t history_column = 0;

  auto operator<=>(const Convolution&) const = default;
};

// What stays the same from one graph of a model to the next.
struct Layer {
  int64_t dim = 0, key_heads = 0, value_heads = 0, conv_width = 0;
  bool per_channel_gate = false;
  gdn_head_map head_map = GDN_HEAD_MAP_TILED;
  gdn_gate gate = GDN_GATE_SOFTPLUS;
  gdn_activation norm_activation = GDN_ACTIVATION_SILU;
  float l2norm_eps = 0, l2norm_floor = 0, gate_bound = 0, norm_eps = 0;

  std::array<Projection, kProjectionCount> projections;
  std::array<Convolution, kConvolvedCount> convolutions;
  const float* rates = nullptr;  // exp(A_log) = rate_factor * rates
  float rate_factor = 0;
  const float* dt_bias = nullptr;
  const float* norm_weight = nullptr;

  [[nodiscard]] int64_t heads(int operand) const { return operand < kV ? key_heads : value_heads; }
  [[nodiscard]] int64_t head_size(int operand) const {
    return operand == kBeta || (operand == kG && !per_channel_gate) ? 1 : dim;
  }

  auto operator<=>(const Layer&) const = default;
};

// NOLINTEND(modernize-use-nullptr)

// What is particular to one graph.
struct Batch {
  int32_t tokens = 0, sequences = 0;  // tokens a sequence
  Rows rows;
};

using PlannedLayer = std::pair<const Layer, gdnkit::Plan>;

gdnkit::Config config_for(const Layer& layer, const Target& target);

// Turns `node`, which has the size of the layer's output, into the layer. `compute` gets `layer` as
// its user data.
void make_layer_node(Tensor node, const Numbers& numbers, const PlannedLayer& layer,
                     const Batch& batch, const Operands& operands, Compute compute);

const Batch& batch_of(Tensor node);

// One worker's share of such a node. The workers must run at the same time, as ggml's do.
void compute_layer(Tensor node, const PlannedLayer& planned, int share, int shares);

}  // namespace gdn::ggml
