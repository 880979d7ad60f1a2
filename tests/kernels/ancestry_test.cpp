// A token depends on its ancestors alone, however many they are and whatever the others hold.
#include <algorithm>
#include <cmath>

#include "random_calls.hpp"

namespace tests {
namespace {

bool is_all_finite(const Tensor& tensor) {
  const std::vector<float> values = tensor.floats();
  return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
}

bool descends(const Indices& parents, int64_t node, int64_t from) {
  const Indices path = path_to(parents, node);
  return std::count(path.begin(), path.end(), from) != 0;
}

// One sequence with a snapshot of every token, in which the `origin` and its descendants are
// spoilt.
void expect_only_descendants_spoilt(const Case& c, const Result& spoilt, const Result& clean,
                                    int64_t origin) {
  const int64_t length = c.sizes().tokens;
  const Indices parents = c.has("parent_ids") ? c["parent_ids"].indices() : iota(-1, length);
  const auto check = [&](const char* name, int64_t row, int64_t token) {
    const Note note(name + (" after token " + std::to_string(token)));
    if (descends(parents, token, origin)) {
      expect(!is_all_finite(spoilt[name].rows(row, 1)), "it is finite");
    } else {
      expect_values(spoilt[name].rows(row, 1).floats(), clean[name].rows(row, 1).floats(), 0);
    }
  };
  for (int64_t token = 0; token < length; ++token) {
    check("o", token, token);
    check("snapshots", token, token);
  }
  check("final_state", 0, c["last_accepted"].index(0));
}

KERNEL_TEST(nan_and_infinity_reach_only_descendants) {
  Random random = kernel.random();
  for (const std::string input : {"k", "v", "g", "beta"}) {
    for (int variant = 0; variant < 4; ++variant) {
      const int64_t length = variant < 2 ? 36 : 20;
      Recipe recipe{.key_dim = 20, .value_dim = 18, .lengths = {length}};
      recipe.options = {{"precision", random.pick({"precise", "fast"})},
                        {"qk_l2norm", random.pick({"true", "false"})}};
      recipe.per_channel_gate = variant % 2 == 1;
      recipe.dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
      recipe.tree = variant < 2 ? Tree::kNone : random.pick({Tree::kForest, Tree::kBestFirst});
      recipe.snapshot_at = iota(0, length);
      recipe.last_accepted = {random.between(0, length - 1)};
      recipe.seed = random.bits();
      const Case clean = generate(recipe);
      const int64_t origin = random.between(1, length - 2);
      Case c = clean;
      const int64_t width = c[input].row_size();
      c.inputs[input].set(origin * width + random.between(0, width - 1),
                          random.pick({kNan, INFINITY}));
      const Note note(input + " of token " + std::to_string(origin) + ": " + describe(c, {}));
      const Result result = kernel.run(c);
      expect_only_descendants_spoilt(c, result, kernel.run(clean), origin);
      expect_within_bounds(c, result, reference(c));
    }
  }
}

KERNEL_TEST(a_query_that_is_not_finite_reaches_only_its_own_output) {
  Recipe recipe = kernel.small_recipe({20});
  for (const bool per_channel : {false, true}) {
    recipe.per_channel_gate = per_channel;
    Case c = generate(recipe);
    c.inputs["q"].set(7 * c["q"].row_size(), INFINITY);
    kernel.check(c);
  }
}

// Every number of theirs is finite, but they overflow together.
KERNEL_TEST(rejected_drafts_may_overflow) {
  Recipe recipe = kernel.small_recipe({16});
  recipe.dtype = GDN_F16;
  recipe.last_accepted = {3};
  for (const bool per_channel : {false, true}) {
    recipe.per_channel_gate = per_channel;
    Case c = generate(recipe);
    const Result clean = kernel.run(c);
    for (int64_t i = 6 * c["k"].row_size(); i < c["k"].size(); ++i) c.inputs["k"].set(i, 60000);
    const Result result = kernel.run(c);
    expect(!is_all_finite(result["o"].rows(15, 1)), "nothing has overflowed");
    expect_values(result["o"].rows(0, 6).floats(), clean["o"].rows(0, 6).floats(), 0);
    expect_values(result["final_state"].floats(), clean["final_state"].floats(), 0);
  }
}

// A gate multiplies, so it cannot do what the contract leaves to a read slot of -1.
KERNEL_TEST(a_reset_does_not_clear_a_state_that_is_not_finite) {
  Case c = generate(kernel.small_recipe({13}));
  c.inputs["initial_state"].set(0, INFINITY);
  c.inputs["g"] = Tensor::filled(c["g"].shape(), -INFINITY);
  const Result result = kernel.run(c);
  expect(!is_all_finite(result["final_state"]), "the infinity has vanished");
  expect_within_bounds(c, result, reference(c));
}

// Shapes in which replaying or coupling each node's ancestors would cost the square of the depth.
Indices deep_parents(int shape, int64_t nodes) {
  Indices parents = iota(-1, nodes);
  for (int64_t t = 2; t < nodes; ++t) {
    if (shape == 1) parents[t] = (t - 1) / 2 * 2;      // a leaf on every node of a chain
    if (shape == 2) parents[t] = t == 2 ? -1 : t - 3;  // three chains, interleaved
    if (shape == 3 && t % 3 == 0) parents[t] = t % 48 == 0 ? t / 96 * 48 : t - 2;  // forks in forks
  }
  return parents;
}

KERNEL_TEST(deep_trees_in_place) {
  Random random = kernel.random();
  for (int shape = 0; shape < 4; ++shape) {
    const int64_t nodes = kernel.scaled(700, shape == 3 ? 300 : 160);
    Recipe recipe{
        .value_heads = kernel.scaled(2, 1), .key_dim = 16, .value_dim = 16, .lengths = {nodes, 70}};
    recipe.options = random_options(random);
    recipe.per_channel_gate = shape % 2 == 1;
    recipe.tree = Tree::kChain;
    recipe.snapshot_at = {0, 1, 2, 17, nodes / 2, nodes - 2, nodes - 1, nodes + 30};
    Case c = generate(recipe);
    c.inputs["parent_ids"] = Tensor::of_indices(deep_parents(shape, nodes));
    c.inputs["parent_ids"].append(Tensor::of_indices(deep_parents(3 - shape, 70)));
    kernel.check(c, {.pool = true, .guarded = true}, 2);
    kernel.check(c, {.pool = true,
                     .snapshots_in_pool = true,
                     .slots = own_snapshot_slots,
                     .guarded = true,
                     .seed = random.bits()});
  }
}

}  // namespace
}  // namespace tests
