#include "fusion/match.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "fusion/traffic.hpp"

namespace gdn::ggml {
namespace {

std::string differs(std::string_view part) {
  return std::string(part) + " is not one that gdnkit knows";
}

// The factor of a SCALE, which may also add a bias.
float factor_of(Tensor scale, std::string_view part) {
  require(parameter<float>(scale, 1) == 0, differs(part));
  return parameter<float>(scale, 0);
}

class Matcher {
 public:
  Matcher(const Graph& graph, Tensor op)
      : graph_(graph), subgraph_(graph), shape_(checked_shape(sources_of(op))) {
    require(tokens() > 0, "it has no tokens");
    found_.op = subgraph_.absorb(op);
    found_.batch.tokens = static_cast<int32_t>(shape_.tokens);
    found_.batch.sequences = static_cast<int32_t>(shape_.sequences);
    layer_.dim = shape_.dim;
    layer_.key_heads = shape_.key_heads;
    layer_.value_heads = shape_.value_heads;
    layer_.per_channel_gate = shape_.per_channel_gate;
  }

  Match match() {
    const Tensor op = found_.op;
    match_query_and_key(op.source(kQ), op.source(kK));
    match_convolution(kV, op.source(kV));
    match_gate(op.source(kG));
    match_projection(kBeta, subgraph_.take(op.source(kBeta), "SIGMOID", "its beta").source(0));
    match_gated_norm();
    match_caches();
    found_.rest = subgraph_.close(found_.result);
    return found_;
  }

 private:
  [[nodiscard]] int64_t tokens() const { return shape_.tokens * shape_.sequences; }

  // The second source of `node`, which is a weight that it repeats in this order.
  const float* repeated_weights(Tensor node, const Order& order, std::string_view part) {
    require(Order::repeating(node.source(1), node) == order, differs(part));
    return subgraph_.weights(node.source(1), part);
  }

  void match_projection(int operand, Tensor t) {
    const Window input = subgraph_.input(t);
    found_.operands[operand] = input.base;
    const int64_t heads = layer_.heads(operand);
    // Qwen3-Next interleaves its projections by key head.
    for (const int64_t groups : {int64_t{1}, layer_.key_heads}) {
      const auto s =
          input.order.strides({layer_.head_size(operand), heads / groups, groups, tokens()});
      if (!s) continue;
      layer_.projections[operand] = {input.offset, groups, (*s)[3], (*s)[2], (*s)[1], (*s)[0]};
      return;
    }
    throw Mismatch(differs("the layout of a projection"));
  }

  void match_query_and_key(Tensor q, Tensor k) {
    // The op pairs heads in turn, so a model that pairs them in groups repeats q and k.
    if (const Tensor repeat = subgraph_.take_if(q, "REPEAT")) {
      layer_.head_map = GDN_HEAD_MAP_GROUPED;
      layer_.key_heads = repeat.source(0).elements() / (layer_.dim * tokens());
      q = repeated_heads(repeat);
      k = repeated_heads(subgraph_.take(k, "REPEAT", "its k"));
    }
    const auto [query, query_eps, query_floor] = match_l2norm(q);
    const auto [key, key_eps, key_floor] = match_l2norm(k);
    require(query_eps == key_eps && query_floor == key_floor, "its q and k differ in their norms");
    layer_.l2norm_eps = key_eps;
    layer_.l2norm_floor = key_floor;
    match_convolution(kQ, query);
    match_convolution(kK, key);
  }

  Tensor repeated_heads(Tensor repeat) {
    const int64_t dim = layer_.dim, heads = layer_.key_heads;
    require(heads > 0 && shape_.key_heads == shape_.value_heads &&
                Order::repeating(repeat.source(0), repeat) ==
                    Order{{dim, 1}, {shape_.value_heads / heads, 0}, {heads * tokens(), dim}},
            differs("the repetition of its q and k"));
    return repeat.source(0);
  }

  // Gives the input, l2norm_eps and l2norm_floor.
  std::tuple<Tensor, float, float> match_l2norm(Tensor t) {
    constexpr std::string_view kPart = "the norm of its q and k";
    if (const Tensor norm = subgraph_.take_if(t, "L2_NORM")) {
      return {norm.source(0), 0, epsilon_of(norm, kPart)};
    }
    const Tensor scale = subgraph_.take(t, "SCALE", kPart);
    const Tensor norm = subgraph_.take(scale.source(0), "RMS_NORM", kPart);
    const auto dim = static_cast<float>(layer_.dim);
    require(std::abs(factor_of(scale, kPart) * std::sqrt(dim) - 1) < 2e-7F, differs(kPart));
    return {norm.source(0), dim * epsilon_of(norm, kPart), 0};
  }

  [[nodiscard]] float epsilon_of(Tensor norm, std::string_view part) const {
    const auto epsilon = parameter<float>(norm, 0);
    require(norm.ne()[0] == layer_.dim && epsilon >= 0, differs(part));
    return epsilon;
  }

  // q, k and v may be slices of one convolution, or have one each.
  void match_convolution(int operand, Tensor t) {
    constexpr std::string_view kPart = "its convolution";
    const Window slice = subgraph_.window(subgraph_.origin(t));
    const Tensor silu = subgraph_.take(slice.base, "SILU", kPart);
    const Tensor conv = subgraph_.take(silu.source(0), "SSM_CONV", kPart);
    const Tensor concat = subgraph_.take(conv.source(0), "CONCAT", kPart);
    const Tensor transposed = concat.source(1);

    const int64_t first = slice.offset, count = layer_.heads(operand) * layer_.dim;
    const int64_t channels = conv.ne()[0], width = conv.source(1).ne()[0];
    if (operand == kQ) layer_.conv_width = width;
    require(slice.order == Order{{count, 1}, {tokens(), channels}} && first + count <= channels &&
                conv.ne()[1] == shape_.tokens && width == layer_.conv_width && width > 1 &&
                conv.source(0) == concat && parameter<int32_t>(concat, 0) == 0 &&
                graph_.op(transposed) == "TRANSPOSE" && transposed.ne()[0] == shape_.tokens,
            differs(kPart));

    const Window input = subgraph_.input(transposed.source(0));
    const auto strides = input.order.strides({channels, tokens()});
    require(strides.has_value(), differs("the layout of a projection"));
    const int64_t step = (*strides)[0];
    found_.operands[operand] = input.base;
    layer_.projections[operand] = {.offset = input.offset + first * step,
                                   .token_stride = (*strides)[1],
                                   .head_stride = layer_.dim * step,
                                   .channel_stride = step};
    layer_.convolutions[operand] = {subgraph_.weights(conv.source(1), kPart) + first * width,
                                    first * (width - 1)};
    concats_[operand] = concat;
  }

  // softplus(x + dt_bias) * rates, or bound * sigmoid(factor * (x + dt_bias) * rates).
  void match_gate(Tensor g) {
    constexpr std::string_view kPart = "its gate";
    Tensor product, sum;
    if (const Tensor bound = subgraph_.take_if(g, "SCALE")) {
      layer_.gate = GDN_GATE_BOUNDED;
      layer_.gate_bound = factor_of(bound, kPart);
      const Tensor inner = subgraph_.take(bound.source(0), "SIGMOID", kPart).source(0);
      const Tensor scale = subgraph_.take_if(inner, "SCALE");
      layer_.rate_factor = scale ? factor_of(scale, kPart) : 1;
      product = subgraph_.take(scale ? scale.source(0) : inner, "MUL", kPart);
      sum = product.source(0);
    } else {
      layer_.rate_factor = -1;
      product = subgraph_.take(g, "MUL", kPart);
      sum = subgraph_.take(product.source(0), "SOFTPLUS", kPart).source(0);
    }
    sum = subgraph_.take(sum, "ADD", kPart);

    const int64_t heads = layer_.value_heads, size = layer_.head_size(kG);
    layer_.rates = repeated_weights(product, {{size, 0}, {heads, 1}, {tokens(), 0}}, kPart);
    layer_.dt_bias = repeated_weights(sum, {{size * heads, 1}, {tokens(), 0}}, kPart);
    const auto decays = [&](float rate) {
      return std::isfinite(std::log(layer_.rate_factor * rate));
    };
    require(layer_.gate_bound <= 0 && std::all_of(layer_.rates, layer_.rates + heads, decays),
            "its gate does not decay in every head");
    match_projection(kG, sum.source(0));
  }

  // The node that takes all of `t` as its first source.
  Tensor next(Tensor t, std::string_view op, std::string_view part) {
    const Tensor node = subgraph_.find_reader(t, op);
    require(node && subgraph_.origin(node.source(0)) == t && node.view_source() == nullptr,
            differs(part));
    return subgraph_.absorb(node);
  }

  void match_gated_norm() {
    constexpr std::string_view kPart = "the norm of its output";
    const int64_t dim = layer_.dim, rows = layer_.value_heads * tokens();
    const Tensor norm = subgraph_.find_reader(found_.op, "RMS_NORM");
    require(norm && norm.view_source() == nullptr, differs(kPart));
    const Window outputs = subgraph_.window(subgraph_.origin(subgraph_.absorb(norm).source(0)));
    require(outputs.base == found_.op && outputs.offset == 0 && outputs.order == dense(dim * rows),
            differs(kPart));
    layer_.norm_eps = epsilon_of(norm, kPart);

    const Tensor weighted = next(norm, "MUL", kPart);
    layer_.norm_weight = repeated_weights(weighted, {{dim, 1}, {rows, 0}}, kPart);
    found_.weight = subgraph_.window(subgraph_.origin(weighted.source(1))).base;

    const Tensor gated = next(weighted, "MUL", kPart);
    require(gated.source(1).elements() == gated.elements(), differs(kPart));
    const Tensor sigmoid = subgraph_.take_if(gated.source(1), "SIGMOID");
    const Tensor activation = sigmoid ? sigmoid : subgraph_.take(gated.source(1), "SILU", kPart);
    layer_.norm_activation = sigmoid ? GDN_ACTIVATION_SIGMOID : GDN_ACTIVATION_SILU;
    match_projection(kZ, activation.source(0));
    found_.result = is_only_copied(gated) ? subgraph_.absorb(graph_.users(gated)[0]) : gated;
  }

  // As the Kimi models do before their output projection.
  [[nodiscard]] bool is_only_copied(Tensor t) const {
    const std::vector<Tensor>& users = graph_.users(t);
    if (users.size() != 1 || graph_.op(users[0]) != "CONT" || users[0].flags() != t.flags()) {
      return false;
    }
    return std::ranges::all_of(graph_.accessors(users[0]),
                               [&](Tensor node) { return graph_.op(node) == "MUL_MAT"; });
  }

  Carried carried_state() {
    const gdn_ggml_form form = graph_.host().form();
    const int64_t ages = slots_of_result(found_.op, shape_, form);
    const int64_t size = shape_.state_size(), step = size * shape_.sequences;
    const int64_t first = shape_.row_size() * tokens();
    Tensor incoming = found_.op.source(kState);
    if (form == GDN_GGML_NEWEST_FIRST) {
      return {incoming, size, found_.op, dense(step), first, step, ages};
    }
    // The older op reads only the first of each sequence's rows. The rest are there to give K.
    if (const Tensor pad = subgraph_.take_if(incoming, "PAD")) {
      incoming = pad.source(0);
      require(std::ranges::equal(pad.ne(), found_.op.source(kState).ne()) &&
                  incoming.elements() == step && incoming.ne()[1] == 1 && pad.ne()[1] == ages &&
                  parameter<int32_t>(pad, 2) == 0,
              differs("the padding of its state"));
    }
    return {incoming, size, found_.op, dense(step), first + (ages - 1) * step, -step, ages};
  }

  [[nodiscard]] Carried carried_history(Tensor concat) const {
    const int64_t kept = layer_.conv_width - 1, channels = concat.ne()[1];
    const Order order{{kept, 1}, {channels * shape_.sequences, concat.ne()[0]}};
    return {concat.source(0), kept * channels, concat, order, shape_.tokens, -1, shape_.tokens + 1};
  }

  void match_caches() {
    Carried state = carried_state();
    std::vector<Carried> histories;
    for (const Tensor concat : concats_) {
      if (std::ranges::count(histories, concat, &Carried::holder) > 0) continue;
      histories.push_back(carried_history(concat));
    }
    const Traffic states = match_traffic(subgraph_, {&state, 1}, found_.batch);
    const Traffic traffic = match_traffic(subgraph_, histories, found_.batch);
    require(states.indices == traffic.indices && states.rows == traffic.rows,
            "its states and histories are kept in different ways");
    found_.batch.rows = states.rows;
    if (!states.cache) return;
    subgraph_.depend_on(states.indices);
    found_.operands[kRowIndices] = states.indices;
    found_.operands[kStates] = states.cache;
    found_.operands[kHistories] = traffic.cache;

    // The call writes the histories of q, k and v, which must be all that the rows hold.
    std::multimap<int64_t, int64_t> sizes_by_column;
    for (int part = 0; part < kConvolvedCount; ++part) {
      int64_t& column = layer_.convolutions[part].history_column;
      column += std::ranges::find(histories, concats_[part], &Carried::holder)->column;
      sizes_by_column.emplace(column, layer_.heads(part) * layer_.dim * (layer_.conv_width - 1));
    }
    int64_t covered = 0, written = 0;
    for (const auto& [column, size] : sizes_by_column) covered += column == covered ? size : 0;
    for (const Carried& history : histories) written += history.size;
    const int64_t channels = (2 * layer_.key_heads + layer_.value_heads) * layer_.dim;
    require(covered == channels * (layer_.conv_width - 1) && written == covered &&
                traffic.cache.ne()[0] == covered && states.cache.ne()[0] == state.size &&
                traffic.cache.ne()[1] == states.cache.ne()[1],
            "its caches hold more than its states and histories");
  }

  const Graph& graph_;
  Subgraph subgraph_;
  const Shape shape_;
  Match found_;
  Layer& layer_ = found_.layer;
  std::array<Tensor, kConvolvedCount> concats_;
};

}  // namespace

Match match_layer(const Graph& graph, Tensor op) { return Matcher(graph, op).match(); }

}  // namespace gdn::ggml
