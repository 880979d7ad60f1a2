#include "harness/cases/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/cases/operands.hpp"

namespace harness {
namespace {

// A tensor whose element i is draw(i).
template <class Draw>
Tensor drawn(const Shape& shape, Draw draw) {
  Tensor tensor(GDN_F32, shape);
  auto* values = reinterpret_cast<float*>(tensor.data());
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) values[i] = draw(i);
  return tensor;
}

Tensor bell(const Shape& shape, Random& random, float deviation = 1) {
  return drawn(shape, [&](int64_t) { return deviation * random.bell(); });
}

Tensor uniform(const Shape& shape, Random& random, float low, float high) {
  return drawn(shape, [&](int64_t) { return random.uniform(low, high); });
}

void normalize_rows(Tensor& tensor) {
  const int64_t dim = tensor.shape().back();
  auto* row = reinterpret_cast<float*>(tensor.data());
  for (const float* end = row + tensor.size(); row != end; row += dim) {
    const float factor = 1 / std::sqrt(std::inner_product(row, row + dim, row, 1e-30F));
    for (int64_t i = 0; i < dim; ++i) row[i] *= factor;
  }
}

// Heads remember from about one token to about two hundred, as in trained models.
void add_gates(Case& c, const Recipe& recipe, const gdn_config& config, Random& random) {
  const int64_t heads = recipe.value_heads;
  const Shape per_head = {c.sizes().tokens, heads};
  const Shape bias = recipe.per_channel_gate ? Shape{heads, recipe.key_dim} : Shape{heads};
  Shape shape = bias;
  shape.insert(shape.begin(), per_head[0]);
  c.inputs["beta"] = config.beta_form == GDN_BETA_FORM_GIVEN ? uniform(per_head, random, 0.05F, 1)
                                                             : bell(per_head, random);
  if (config.gate != GDN_GATE_LOG) {
    c.inputs["g"] = bell(shape, random);
    c.inputs["A_log"] = uniform({heads}, random, -0.5F, 0.5F);
    c.inputs["dt_bias"] = uniform(bias, random, -5, config.gate == GDN_GATE_BOUNDED ? -2 : 0);
    return;
  }
  std::vector<float> rates(element_count(bias));
  for (float& rate : rates) rate = std::exp(random.uniform(-5, 0));
  size_t next = 0;
  c.inputs["g"] = drawn(shape, [&](int64_t) {
    if (next == rates.size()) next = 0;
    return -rates[next++] * random.uniform(0, 2);
  });
}

void add_convolution(Case& c, const Recipe& recipe, const gdn_config& config, Random& random) {
  const Sizes s = c.sizes();
  const int64_t width = config.conv_width;
  const int64_t keys = s.key_heads * s.key_dim;
  // Without l2norm the keys have to leave the convolution no longer than 1, or the state diverges.
  const auto is_raw_key = [&](int64_t channel) {
    return config.qk_l2norm == 0 && channel >= keys && channel < 2 * keys;
  };
  const auto taps = static_cast<float>(width);
  const float unit = 1 / std::sqrt(static_cast<float>(s.key_dim));
  c.inputs["conv_weight"] = drawn({s.channels(), width}, [&](int64_t i) {
    return random.uniform(-1, 1) * (is_raw_key(i / width) ? 0.8F / taps : std::sqrt(3 / taps));
  });
  c.inputs["conv_bias"] = drawn({s.channels()}, [&](int64_t i) {
    return random.uniform(-0.2F, 0.2F) * (is_raw_key(i) ? unit : 1);
  });
  if (!recipe.initial_state || width == 1) return;
  // These are earlier inputs, so the inputs' type holds them exactly.
  const Tensor history = drawn({s.sequences, s.channels(), width - 1}, [&](int64_t i) {
    return random.uniform(-1, 1) * (is_raw_key(i / (width - 1) % s.channels()) ? unit : 1);
  });
  c.inputs["initial_history"] = history.as(recipe.dtype).as(GDN_F32);
}

void add_indices(Case& c, const Recipe& recipe, Random& random) {
  Indices offsets = {0};
  Indices parents;
  for (const int64_t length : recipe.lengths) {
    offsets.push_back(offsets.back() + length);
    if (recipe.tree == Tree::kNone) continue;
    const Indices tree = random_parents(recipe.tree, length, random);
    parents.insert(parents.end(), tree.begin(), tree.end());
  }
  if (recipe.lengths.size() != 1 || recipe.padding > 0)
    c.inputs["cu_seqlens"] = Tensor::of_indices(offsets);
  if (recipe.tree != Tree::kNone) c.inputs["parent_ids"] = Tensor::of_indices(parents);
  if (!recipe.snapshot_at.empty()) c.inputs["snapshot_at"] = Tensor::of_indices(recipe.snapshot_at);
  if (!recipe.last_accepted.empty()) {
    c.inputs["last_accepted"] = Tensor::of_indices(recipe.last_accepted);
  }
}

void add_padding(Case& c, int64_t tokens) {
  for (auto& [name, tensor] : c.inputs) {
    if (!is_per_token(name)) continue;
    Shape shape = tensor.shape();
    shape[0] = tokens;
    const Tensor garbage = is_index(tensor.dtype()) ? Tensor::of_indices(Indices(tokens, INT32_MAX))
                                                    : Tensor::filled(shape, NAN);
    tensor.append(garbage.as(tensor.dtype()));
  }
}

// Each step takes the likeliest candidate, which then offers a child and a less likely sibling.
Indices best_first_parents(int64_t nodes, Random& random) {
  std::vector<std::pair<float, int64_t>> candidates = {{0.F, -1}};  // log probability, parent
  Indices parents;
  for (int64_t node = 0; node < nodes; ++node) {
    const auto best = std::max_element(candidates.begin(), candidates.end());
    const float score = best->first;
    parents.push_back(best->second);
    best->first -= random.uniform(0.3F, 2);
    candidates.emplace_back(score - random.uniform(0.05F, 1), node);
  }
  return parents;
}

}  // namespace

Indices random_parents(Tree tree, int64_t nodes, Random& random) {
  if (tree == Tree::kBestFirst) return best_first_parents(nodes, random);
  Indices parents = iota(-1, nodes);
  for (int64_t node = 1; node < nodes; ++node) {
    if (tree == Tree::kDeep && random.one_in(8)) {
      parents[node] = random.between(std::max<int64_t>(0, node - 6), node - 1);
    } else if (tree == Tree::kWide) {
      parents[node] = random.between(0, (node - 1) / 6);
    } else if (tree == Tree::kForest) {
      parents[node] = random.one_in(5) ? -1 : random.between(0, node - 1);
    }
  }
  return parents;
}

Indices path_to(const Indices& parents, int64_t node) {
  Indices path;
  for (; node >= 0; node = parents[node]) path.push_back(node);
  std::reverse(path.begin(), path.end());
  return path;
}

Case generate(const Recipe& recipe) {
  Random random(recipe.seed);
  Case c;
  for (const auto& [name, value] : recipe.options) c.set_option(name, value);
  const int64_t tokens = std::accumulate(recipe.lengths.begin(), recipe.lengths.end(), int64_t{0});
  const Shape values = {tokens, recipe.value_heads, recipe.value_dim};
  c.inputs["q"] = bell({tokens, recipe.key_heads, recipe.key_dim}, random);
  c.inputs["k"] = bell(c["q"].shape(), random);
  c.inputs["v"] = bell(values, random);
  add_indices(c, recipe, random);

  const gdnkit::Config config = c.config();
  if (config.qk_l2norm == 0) normalize_rows(c.inputs["k"]);
  add_gates(c, recipe, config, random);
  if (recipe.initial_state) {
    c.inputs["initial_state"] = bell(c.output_shapes()["final_state"], random, 0.25F);
  }
  if (config.conv_width > 0) add_convolution(c, recipe, config, random);
  if (config.gated_norm != 0) {
    c.inputs["z"] = bell(values, random);
    c.inputs["norm_weight"] = uniform({recipe.value_dim}, random, 0.5F, 1.5F);
  }
  if (recipe.gradients) {
    c.inputs["d_o"] = bell(values, random);
    c.inputs["d_final_state"] = bell(c.output_shapes()["final_state"], random, 0.25F);
  }
  for (const char* name : {"q", "k", "v", "g", "beta", "z", "d_o"}) c.convert(name, recipe.dtype);
  add_padding(c, recipe.padding);
  return c;
}

}  // namespace harness
