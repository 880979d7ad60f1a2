// Seeded, well-conditioned cases for tests and timing alike.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/cases/random.hpp"

namespace harness {

enum class Tree {
  kNone,       // no parent_ids
  kChain,      // parent_ids that spell a chain
  kDeep,       // long runs with a few forks
  kWide,       // few levels with many children
  kForest,     // several roots
  kBestFirst,  // as a drafter grows it: by falling probability
};

struct Recipe {
  int64_t key_heads = 1, value_heads = 1, key_dim = 128, value_dim = 128;
  Indices lengths = {1};  // one a sequence
  // The inputs suit the options: raw gates come with A_log and dt_bias, keys have unit length
  // unless qk_l2norm is set, conv_width brings the convolution's tensors and gated_norm the norm's.
  Options options = {};
  bool per_channel_gate = false;
  bool initial_state = true;   // and the initial history
  gdn_dtype dtype = GDN_F32;   // of q, k, v, g, beta and z
  Tree tree = Tree::kNone;     // each sequence gets its own
  Indices snapshot_at = {};    // empty: none
  Indices last_accepted = {};  // empty: a plain run
  bool gradients = false;      // of o and of the final states
  int64_t padding = 0;         // tokens after the last sequence, which hold NaN and bad parents
  uint64_t seed = 1;
};

Case generate(const Recipe& recipe);

Indices random_parents(Tree tree, int64_t nodes, Random& random);
// From a root down to `node`; empty for -1.
Indices path_to(const Indices& parents, int64_t node);

struct Model {
  std::string name;
  int64_t key_heads, value_heads, key_dim, value_dim;
  bool per_channel_gate;
  Options recurrence;  // its l2norm and raw gates
  Options layer;       // its convolution and norm

  // Each adds to the one before.
  [[nodiscard]] Recipe shape_recipe() const;  // sizes and gate kind, with default options
  [[nodiscard]] Recipe recurrence_recipe() const;
  [[nodiscard]] Recipe layer_recipe() const;
};

// qwen3.5-4b (16/32 heads of 128; the default), qwen3.5-0.8b, qwen3.5-27b, qwen3-next, kimi-linear
// and olmo-hybrid.
const std::vector<Model>& models();
const Model& find_model(const std::string& name);  // throws BadInput, listing the names

}  // namespace harness
