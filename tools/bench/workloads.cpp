#include "bench/workloads.hpp"

#include <algorithm>

namespace bench {
namespace {

using harness::Case;
using harness::Model;
using harness::Recipe;
using harness::Tensor;

void as_model_runs_it(Recipe& recipe, const Model& model) {
  recipe.options = model.recurrence;
  recipe.dtype = GDN_BF16;
}

void as_layer(Recipe& recipe, const Model& model) { recipe.options = model.layer_recipe().options; }

void with_gate_per_channel(Recipe& recipe, const Model&) { recipe.per_channel_gate = true; }

template <void (*Adjust)(Recipe&, const Model&)>
void fast(Recipe& recipe, const Model& model) {
  Adjust(recipe, model);
  recipe.options["precision"] = "fast";
}

void with_gradients(Recipe& recipe, const Model&) { recipe.gradients = true; }

void in_vk_layout(Recipe& recipe, const Model&) { recipe.options["state_layout"] = "vk"; }

template <class Keep>
void snapshot_where(Recipe& recipe, const Keep& keep) {
  int64_t position = 0;
  for (const int64_t length : recipe.lengths) {
    for (int64_t token = 0; token < length; ++token, ++position) {
      if (keep(token, length)) recipe.snapshot_at.push_back(position);
    }
  }
}

void with_checkpoints(Recipe& recipe, const Model&) {
  snapshot_where(recipe,
                 [](int64_t t, int64_t length) { return t >= length - 4 || t % 512 == 511; });
}

void with_snapshot_per_node(Recipe& recipe, const Model&) {
  snapshot_where(recipe, [](int64_t, int64_t) { return true; });
}

// In the binary tree below, node 10 ends the path 0, 1, 4, 10.
void with_commit(Recipe& recipe, const Model&) {
  for (const int64_t nodes : recipe.lengths) {
    recipe.last_accepted.push_back(std::min<int64_t>(10, nodes - 1));
  }
}

void with_all_but_one_accepted(Recipe& recipe, const Model&) {
  for (const int64_t drafts : recipe.lengths) recipe.last_accepted.push_back(drafts - 2);
}

void plant_binary_trees(Case& c) {
  harness::Indices parents;
  for (const int64_t nodes : c.lengths()) {
    for (int64_t node = 0; node < nodes; ++node) parents.push_back((node + 1) / 2 - 1);
  }
  c.inputs["parent_ids"] = Tensor::of_indices(parents);
}

void let_state_fade(Case& c, float state) {
  const auto fill = [&](const char* input, float value) {
    c.inputs[input] = Tensor::filled(c[input].shape(), value).as(c[input].dtype());
  };
  fill("initial_state", state);
  fill("beta", 0);
  fill("g", -0.01F);
}

Workload on_pool(Workload workload, gdn_dtype dtype) {
  workload.state_dtype = dtype;
  return workload;
}

Workload on_pool(Workload workload, gdn_storage storage) {
  workload.compact = {storage, 8};
  return workload;
}

}  // namespace

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all = {
      {"prefill", Phase::kPrefill, "", "one prompt, from a given state"},
      {"prefill-kda", Phase::kPrefill, "prefill", "a gate per channel", with_gate_per_channel},
      {"prefill-reproducible", Phase::kPrefill, "prefill", "precision=reproducible",
       [](Recipe& recipe, const Model&) { recipe.options["precision"] = "reproducible"; }},
      {"prefill-fast", Phase::kPrefill, "prefill", "precision=fast",
       [](Recipe& recipe, const Model&) { recipe.options["precision"] = "fast"; }},
      {"prefill-snapshots", Phase::kPrefill, "prefill", "the last 4 states and one every 512",
       with_checkpoints},
      {"prefill-vk", Phase::kPrefill, "prefill", "state_layout=vk", in_vk_layout},
      {"prefill-raw", Phase::kPrefill, "prefill", "bf16 inputs, l2norm and raw gates",
       as_model_runs_it},
      {"prefill-raw-fast", Phase::kPrefill, "prefill-raw", "the same with precision=fast",
       fast<as_model_runs_it>},
      {"prefill-kda-fast", Phase::kPrefill, "prefill-kda", "a gate per channel with precision=fast",
       fast<with_gate_per_channel>},
      {"prefill-fading", Phase::kPrefill, "prefill", "a state of 1 that only decays", nullptr,
       [](Case& c) { let_state_fade(c, 1); }},
      {"prefill-denormal", Phase::kPrefill, "prefill-fading", "a state of 1e-38 that only decays",
       nullptr, [](Case& c) { let_state_fade(c, 1e-38F); }},
      {"backward", Phase::kPrefill, "prefill", "every gradient of that prompt", with_gradients},
      {"backward-kda", Phase::kPrefill, "prefill-kda", "the same with a gate per channel",
       [](Recipe& recipe, const Model&) { recipe.gradients = recipe.per_channel_gate = true; }},
      {"decode", Phase::kDecode, "", "one token a sequence, in place"},
      {"decode-vk", Phase::kDecode, "decode", "state_layout=vk", in_vk_layout},
      on_pool({"decode-bf16", Phase::kDecode, "decode", "a plain pool of bf16 states"}, GDN_BF16),
      on_pool({"decode-f16", Phase::kDecode, "decode", "a plain pool of fp16 states"}, GDN_F16),
      on_pool({"decode-deferred", Phase::kDecode, "decode", "a compact float32 pool, deferred=8"},
              GDN_STORAGE_FLOAT32),
      on_pool({"decode-compact", Phase::kDecode, "decode", "a compact int16 pool, deferred=8"},
              GDN_STORAGE_INT16),
      {"verify-chain", Phase::kDrafts, "decode", "verify 4 drafts, then commit 3",
       with_all_but_one_accepted},
      on_pool({"verify-compact", Phase::kDrafts, "verify-chain", "the same on a compact int16 pool",
               with_all_but_one_accepted},
              GDN_STORAGE_INT16),
      {"verify-tree", Phase::kDrafts, "prefill", "verify 16 nodes, then commit a path of 4",
       with_commit, plant_binary_trees, 16},
      {"tree-snapshots", Phase::kDrafts, "verify-tree", "the same tree with a snapshot per node",
       with_snapshot_per_node, plant_binary_trees, 16},
      {"layer-prefill", Phase::kPrefill, "prefill", "the whole layer, on fused projection rows",
       as_layer},
      {"layer-prefill-fast", Phase::kPrefill, "prefill-fast", "the whole layer with precision=fast",
       fast<as_layer>},
      {"layer-decode", Phase::kDecode, "decode", "the whole layer, on fused projection rows",
       as_layer},
      on_pool({"layer-decode-compact", Phase::kDecode, "layer-decode",
               "the same on a compact int16 pool", as_layer},
              GDN_STORAGE_INT16),
  };
  return all;
}

const Workload& find_workload(const std::string& name) {
  std::string names;
  for (const Workload& workload : workloads()) {
    if (workload.name == name) return workload;
    names += (names.empty() ? "" : ", ") + workload.name;
  }
  throw harness::BadInput("workload: found '" + name + "', expected one of " + names);
}

std::string describe(const Model& model) {
  using std::to_string;
  return model.name + ": " + to_string(model.key_heads) + "/" + to_string(model.value_heads) +
         " heads of " + to_string(model.key_dim) + " x " + to_string(model.value_dim);
}

Model one_group_of(Model model) {
  model.value_heads /= model.key_heads;
  model.key_heads = 1;
  return model;
}

}  // namespace bench
