#include "fusion/layer.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "node.hpp"

namespace gdn::ggml {
namespace {

// ggml does not say when a graph dies, so all that is particular to one lives in the node itself.
struct Parameters {
  std::byte custom[sizeof(CustomParameters)];  // a tensor does not align it for pointers
  Batch batch;
  uint32_t barrier;
};
static_assert(sizeof(Parameters) <= kParameterBytes && kOperandCount <= kLeastSources);

Parameters& parameters_of(Tensor node) { return *reinterpret_cast<Parameters*>(node.parameters()); }

float* floats(Tensor t) { return static_cast<float*>(t.data()); }

gdn_view dense(const float* data, std::initializer_list<int64_t> shape) {
  size_t bytes = sizeof(float);
  for (const int64_t size : shape) bytes *= size;
  return gdnkit::dense_view(data, bytes, GDN_F32, shape);
}

// All of `t` from `offset` on, with no axes yet.
gdn_view part_of(Tensor t, int64_t offset) {
  return {floats(t) + offset, (t.elements() - offset) * sizeof(float), GDN_F32, 0, {}, {}};
}

void add_axis(gdn_view& view, int64_t size, int64_t stride) {
  view.shape[view.rank] = size;
  view.stride[view.rank++] = stride;
}

gdn_view projection(Tensor node, const Layer& layer, const Batch& batch, int operand) {
  const Projection& p = layer.projections[operand];
  gdn_view view = part_of(node.source(operand), p.offset);
  add_axis(view, batch.sequences, batch.tokens * p.token_stride);
  add_axis(view, batch.tokens, p.token_stride);
  if (p.groups > 1) add_axis(view, p.groups, p.group_stride);
  add_axis(view, layer.heads(operand) / p.groups, p.head_stride);
  if (operand != kBeta && (operand != kG || layer.per_channel_gate)) {
    add_axis(view, layer.dim, p.channel_stride);
  }
  return view;
}

// Some columns of every row of a cache, as heads of dim x `inner`.
gdn_view pool(Tensor cache, int64_t column, int64_t heads, int64_t dim, int64_t inner) {
  gdn_view view = part_of(cache, column);
  add_axis(view, cache.ne()[1], cache.ne()[0]);
  add_axis(view, heads, dim * inner);
  add_axis(view, dim, inner);
  add_axis(view, inner, 1);
  return view;
}

gdn_view list(const std::vector<int64_t>& indices) {
  return index_view(indices.data(), static_cast<int64_t>(indices.size()));
}

std::array<gdn_conv*, kConvolvedCount> convolutions_of(gdn_call& call) {
  return {&call.q_conv, &call.k_conv, &call.v_conv};
}

void bind_arithmetic(gdn_call& call, Tensor node, const Layer& layer, const Batch& batch) {
  thread_local std::vector<float> log_rates;
  log_rates.resize(layer.value_heads);
  std::transform(layer.rates, layer.rates + layer.value_heads, log_rates.begin(),
                 [&](float rate) { return std::log(layer.rate_factor * rate); });

  int operand = 0;
  for (gdn_view* view : {&call.q, &call.k, &call.v, &call.g, &call.beta, &call.z}) {
    *view = projection(node, layer, batch, operand++);
  }
  for (int part = 0; part < kConvolvedCount; ++part) {
    convolutions_of(call)[part]->weight =
        dense(layer.convolutions[part].weights, {layer.heads(part), layer.dim, layer.conv_width});
  }
  call.A_log = dense(log_rates.data(), {layer.value_heads});
  call.dt_bias = layer.per_channel_gate ? dense(layer.dt_bias, {layer.value_heads, layer.dim})
                                        : dense(layer.dt_bias, {layer.value_heads});
  call.norm_weight = dense(layer.norm_weight, {layer.dim});
  call.o = dense(floats(node), {batch.sequences, batch.tokens, layer.value_heads, layer.dim});
}

void bind_caches(gdn_call& call, Tensor node, const Layer& layer, const Routes& routes) {
  const bool has_snapshots = !routes.snapshot_at.empty();
  call.state_in = call.state_out =
      pool(node.source(kStates), 0, layer.value_heads, layer.dim, layer.dim);
  if (has_snapshots) call.snapshots = call.state_in;
  for (int part = 0; part < kConvolvedCount; ++part) {
    gdn_conv& conv = *convolutions_of(call)[part];
    conv.history_in = conv.history_out =
        pool(node.source(kHistories), layer.convolutions[part].history_column, layer.heads(part),
             layer.dim, layer.conv_width - 1);
    if (has_snapshots) conv.snapshots = conv.history_in;
  }
  call.read_slots = list(routes.read_slots);
  call.write_slots = list(routes.write_slots);
  call.snapshot_at = list(routes.snapshot_at);
  call.snapshot_slots = list(routes.snapshot_slots);
}

std::span<const int32_t> row_indices(Tensor node, const Rows& rows) {
  const std::span indices(static_cast<const int32_t*>(node.source(kRowIndices).data()), rows.count);
  const int64_t limit = node.source(kStates).ne()[1];
  for (const int32_t row : indices) {
    if (row >= 0 && row < limit) continue;
    refuse("the graph reads row " + std::to_string(row) + " of a cache of " +
           std::to_string(limit) + " rows");
  }
  return indices;
}

}  // namespace

gdnkit::Config config_for(const Layer& layer, const Target& target) {
  gdnkit::Config config = config_for(
      Shape{layer.dim, layer.key_heads, layer.value_heads, 0, 0, layer.per_channel_gate}, target);
  config.head_map = layer.head_map;
  config.gate = layer.gate;
  config.gate_bound = layer.gate_bound;
  config.beta_form = GDN_BETA_FORM_SIGMOID;
  config.qk_l2norm = 1;
  config.l2norm_eps = layer.l2norm_eps;
  config.l2norm_floor = layer.l2norm_floor;
  config.conv_width = static_cast<int32_t>(layer.conv_width);
  config.gated_norm = 1;
  config.norm_activation = layer.norm_activation;
  config.norm_eps = layer.norm_eps;
  return config;
}

void make_layer_node(Tensor node, const Numbers& numbers, const PlannedLayer& layer,
                     const Batch& batch, const Operands& operands, Compute compute) {
  node.op() = numbers.custom_op;
  const CustomParameters custom{compute, kEveryWorker, const_cast<PlannedLayer*>(&layer)};
  parameters_of(node) = {{}, batch, 0};
  std::memcpy(parameters_of(node).custom, &custom, sizeof custom);
  std::ranges::fill(node.sources(), nullptr);
  std::ranges::transform(operands, node.sources().begin(), &Tensor::get);
}

const Batch& batch_of(Tensor node) { return parameters_of(node).batch; }

void compute_layer(Tensor node, const PlannedLayer& planned, int share, int shares) {
  auto& [custom, batch, barrier] = parameters_of(node);
  const auto& [layer, plan] = planned;
  gdnkit::Call call;
  bind_arithmetic(call, node, layer, batch);

  if (batch.rows.count > 0) {
    thread_local Routes routes;
    routes.plan(batch.rows, row_indices(node, batch.rows), batch.sequences, batch.tokens);
    if (!routes.moves.empty()) {
      for (const Tensor cache : {node.source(kStates), node.source(kHistories)}) {
        move_rows(routes.moves, floats(cache), cache.ne()[0], share, shares);
      }
      wait_for_all(barrier, shares);
    }
    bind_caches(call, node, layer, routes);
  }
  run_share(plan, call, share, shares);
}

}  // namespace gdn::ggml
