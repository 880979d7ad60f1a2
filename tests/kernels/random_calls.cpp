#include "random_calls.hpp"

#include <algorithm>
#include <numeric>

namespace tests {
namespace {

gdn_dtype random_type(Random& random) { return random.pick({GDN_F32, GDN_F32, GDN_BF16, GDN_F16}); }

int64_t total(const Indices& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
}

Shape random_dims(Random& random) {
  const auto any = [&](int64_t limit) { return random.between(1, limit); };
  switch (random.between(0, 7)) {
    case 0:
      return {any(GDN_MAX_HEAD_DIM), any(24)};
    case 1:
      return {any(24), any(GDN_MAX_HEAD_DIM)};
    case 2:
      return {16 * any(10), 16 * any(10)};
    case 3:
      return random.pick<Shape>({{64, 64}, {64, 64}, {128, 128}, {96, 192}});
    case 4:
      return {16 * any(3), 16 * any(3)};
    default:
      return {any(72), any(72)};
  }
}

// A head's relative error means little if its output is one number that happens to cancel, so a
// call has a few tokens at least.
Indices random_lengths(int64_t most_tokens, int64_t most_sequences, Random& random) {
  const int64_t sequences = random.between(1, most_sequences);
  const int64_t longest = std::max<int64_t>(most_tokens / sequences, 1);
  Indices lengths(sequences, random.between(1, longest));
  const bool equal = random.one_in(3);
  for (int64_t& length : lengths) {
    if (!equal)
      length =
          random.pick<int64_t>({0, 1, random.between(2, 9), random.between(1, longest), longest});
  }
  while (total(lengths) < 6) {
    for (int64_t& length : lengths) ++length;
  }
  return lengths;
}

void add_layer(Recipe& recipe, Random& random) {
  const int64_t parts = random.between(0, 3);
  if (parts != 0) {
    const int64_t width = random.one_in(2) ? 4 : random.between(1, GDN_MAX_CONV_WIDTH);
    recipe.options["conv_width"] = std::to_string(width);
    recipe.options["conv_activation"] = random.pick({"silu", "none"});
  }
  if (parts != 1) {
    recipe.options["gated_norm"] = "true";
    recipe.options["norm_activation"] = random.pick({"silu", "sigmoid"});
    recipe.options["norm_eps"] = random.pick({"1e-6", "1e-3"});
  }
  // Normalising a short vector that nearly cancels magnifies its error without bound, and so does
  // normalising a first token's output, (q . k) beta v.
  if (recipe.key_dim < 8) recipe.options["l2norm_eps"] = "0.1";
  if (recipe.value_dim < 8 || !recipe.initial_state) recipe.options["norm_eps"] = "0.1";
}

Recipe random_recipe(const Kernel& kernel, Features features, int64_t tokens, Random& random) {
  Recipe recipe;
  const Shape dims = random_dims(random);
  recipe.key_dim = dims[0];
  recipe.value_dim = dims[1];
  const int64_t state = std::max<int64_t>(dims[0], 16) * std::max<int64_t>(dims[1], 16);
  const bool few_heads = kernel.is_slow() || state > 4096;
  recipe.key_heads = random.between(1, few_heads ? 2 : 3);
  const int64_t group =
      few_heads || !random.one_in(3) ? random.between(1, 2) : random.between(3, 9);
  recipe.value_heads = recipe.key_heads * group;

  const int64_t elements = state * recipe.value_heads;
  recipe.lengths =
      random_lengths(std::min(kernel.scaled(1'500'000, 300'000) / elements, tokens),
                     std::clamp<int64_t>(100'000 / elements, 1, kernel.scaled(6, 3)), random);
  recipe.options = random_options(random);
  recipe.options["precision"] =
      random.pick({"precise", "precise", "precise", "fast", "reproducible"});
  recipe.per_channel_gate = random.one_in(3);
  recipe.initial_state = !random.one_in(4);
  recipe.dtype = random_type(random);
  if (features.layer) add_layer(recipe, random);
  recipe.gradients = features.gradients;
  // The gradient of a short vector is nearly all along it, which l2norm takes away.
  if (features.gradients && recipe.key_dim < 8) recipe.options["l2norm_eps"] = "0.1";
  if (features.snapshots) recipe.snapshot_at = random_snapshots(recipe.lengths, random);
  if (features.drafts) {
    const int64_t parts = random.between(0, 3);
    if (parts != 0) recipe.tree = random_tree(random);
    if (parts != 1) recipe.last_accepted = random_acceptance(recipe.lengths, random);
  }
  if (random.one_in(4)) recipe.padding = random.between(1, 20);
  recipe.seed = random.bits();
  return recipe;
}

// What a recipe cannot say: optional tensors, their other shapes, and a type for each tensor.
void vary_tensors(Case& c, Random& random) {
  const Sizes s = c.sizes();
  for (const char* optional : {"dt_bias", "conv_bias", "initial_history"}) {
    if (random.one_in(4)) c.inputs.erase(optional);
  }
  // With few key channels the tokens wipe out a final state's gradient, and leave only rounding.
  if (c.has_gradients() && random.one_in(3)) {
    c.inputs.erase(s.key_dim >= 16 && random.one_in(2) ? "d_o" : "d_final_state");
  }
  if (!c.has("A_log") && c["g"].rank() == 2 && random.one_in(6)) c.inputs.erase("g");
  if (c.has("dt_bias") && c["dt_bias"].rank() == 2 && random.one_in(3)) {
    c.inputs["dt_bias"] = c["dt_bias"].transposed().rows(0, 1).reshaped({s.value_heads});
  }
  if (c.has("norm_weight") && random.one_in(2)) {
    Tensor& weight = c.inputs["norm_weight"] = Tensor(GDN_F32, {s.value_heads, s.value_dim});
    for (int64_t i = 0; i < weight.size(); ++i) weight.set(i, random.uniform(0.5F, 1.5F));
  }
  const bool mixed = random.one_in(2);
  for (auto& [name, tensor] : c.inputs) {
    if (is_index(tensor.dtype())) {
      tensor = tensor.as(random.pick({GDN_I32, GDN_I64}));
    } else if (mixed) {
      tensor = tensor.as(random_type(random));
    }
  }
}

}  // namespace

Options random_options(Random& random) {
  Options options = {{"head_map", random.pick({"grouped", "tiled"})},
                     {"state_layout", random.pick({"kv", "vk"})},
                     {"qk_l2norm", random.pick({"false", "true"})},
                     {"gate", random.pick({"log", "softplus", "bounded"})},
                     {"beta_form", random.pick({"given", "sigmoid", "2sigmoid"})}};
  if (random.one_in(2)) options["scale"] = random.pick({"1", "0.37", "-2"});
  if (random.one_in(3)) options["l2norm_eps"] = "0.5";
  if (random.one_in(3)) options["gate_bound"] = "-1.5";
  return options;
}

Indices random_snapshots(const Indices& lengths, Random& random) {
  Indices positions(random.between(1, 5));
  for (int64_t& position : positions) position = random.between(0, total(lengths) - 1);
  if (random.one_in(4)) positions.push_back(positions[0]);
  if (random.one_in(3)) positions.push_back(total(lengths) - 1);
  return positions;
}

Indices random_acceptance(const Indices& lengths, Random& random) {
  Indices accepted = lengths;
  for (int64_t& node : accepted) {
    node = random.pick<int64_t>(
        {-1, node - 1, random.between(-1, node - 1), random.between(-1, node - 1)});
  }
  return accepted;
}

Tree random_tree(Random& random) {
  return random.pick({Tree::kChain, Tree::kDeep, Tree::kWide, Tree::kForest, Tree::kBestFirst});
}

std::optional<Case> random_case(const Kernel& kernel, Features features, int64_t tokens,
                                Random& random) {
  const Recipe recipe = random_recipe(kernel, features, tokens, random);
  if (!kernel.serves(recipe)) return std::nullopt;
  Case c = generate(recipe);
  vary_tensors(c, random);
  return c;
}

void check_random_calls(const Kernel& kernel, Features features, int64_t count, Random random) {
  for (int64_t done = 0, attempts = 0; done < count && attempts < 200 * count; ++attempts) {
    const std::optional<Case> c = random_case(kernel, features, kernel.scaled(300, 80), random);
    if (!c) continue;
    const Note note("random call " + std::to_string(done++));
    Placement placement = hostile_placement(random.bits());
    if (random.one_in(2)) {
      placement.output_dtype = random_type(random);
      placement.state_dtype = random_type(random);
      placement.snapshot_dtype = random_type(random);
    }
    kernel.check(*c, placement, random.pick({1, 1, 2, 3}));
  }
}

}  // namespace tests
