#include "cli/builtin_cases.hpp"

#include "bench/workloads.hpp"

namespace cli {
namespace {

using harness::Recipe;

Recipe layer(const char* model, const harness::Indices& lengths) {
  Recipe recipe = bench::one_group_of(harness::find_model(model)).layer_recipe();
  recipe.lengths = lengths;
  return recipe;
}

Recipe small(const harness::Indices& lengths, const harness::Options& options) {
  Recipe recipe;
  recipe.value_heads = 2;
  recipe.key_dim = recipe.value_dim = 64;
  recipe.lengths = lengths;
  recipe.options = options;
  return recipe;
}

}  // namespace

std::vector<std::pair<std::string, Recipe>> builtin_cases() {
  Recipe odd = small({19, 0, 1}, {{"head_map", "tiled"}, {"state_layout", "vk"}, {"scale", "1"}});
  odd.key_heads = 2;
  odd.value_heads = 4;
  odd.key_dim = 47;
  odd.value_dim = 21;

  Recipe bounded = small({35}, {{"gate", "bounded"}, {"qk_l2norm", "true"}});
  bounded.per_channel_gate = true;
  bounded.dtype = GDN_F16;

  Recipe snapshots = small({70, 3}, {});
  snapshots.snapshot_at = {69, 0, 31, 71};

  Recipe drafts = layer("qwen3.5-4b", {12, 3});
  drafts.tree = harness::Tree::kBestFirst;
  drafts.last_accepted = {9, -1};

  Recipe qwen_layer = layer("qwen3.5-4b", {34, 1});
  qwen_layer.dtype = GDN_BF16;
  qwen_layer.snapshot_at = {16};

  Recipe fast_layer = layer("kimi-linear", {37, 9});
  fast_layer.options["precision"] = "fast";
  fast_layer.snapshot_at = {20};

  return {
      {"ragged-batch", small({66, 1, 0, 5}, {})},
      {"odd-tiled-vk", odd},
      {"bounded-gate-f16", bounded},
      {"snapshots", snapshots},
      {"reproducible", small({20, 1}, {{"precision", "reproducible"}})},
      {"fast", small({40}, {{"precision", "fast"}})},
      {"qwen3.5-layer-bf16", qwen_layer},
      {"qwen3.5-tree-commit", drafts},
      {"kimi-linear-layer", layer("kimi-linear", {20})},
      {"kimi-linear-layer-fast", fast_layer},
      {"olmo-hybrid-layer", layer("olmo-hybrid", {20})},
  };
}

}  // namespace cli
