// Snapshots, trees, verify and commit.
#include "random_calls.hpp"

namespace tests {
namespace {

Indices parents_of(const Case& c, int64_t n) {
  const int64_t length = c.lengths()[n];
  return c.has("parent_ids") ? c["parent_ids"].rows(c.offsets()[n], length).indices()
                             : iota(-1, length);
}

// A node's ancestors and itself, as a plain run.
Case path_case(const Case& c, int64_t n, int64_t node) {
  return chain_of(c, n, path_to(parents_of(c, n), node));
}

// The output, snapshot and commit of some nodes of a one-sequence tree, against plain chains.
void check_against_chains(const Kernel& kernel, Recipe recipe, const Indices& nodes) {
  recipe.snapshot_at = nodes;
  recipe.last_accepted = {nodes[0]};
  const Case c = generate(recipe);
  Result result = kernel.run(c);
  const Note note(describe(c, {}));
  expect_within_bounds(c, result, reference(c));

  Tensors expected;
  for (const int64_t node : nodes) {
    Tensors chain = reference(path_case(c, 0, node));
    expected["o"].append(chain["o"].rows(chain["o"].shape()[0] - 1, 1));
    expected["snapshots"].append(chain["final_state"]);
    if (chain.count("final_history") != 0)
      expected["history_snapshots"].append(chain["final_history"]);
    expected.merge(chain);  // the first node's final state and history
  }
  result.outputs["o"] = result["o"].rows(nodes);
  expect_within_bounds(c, result, expected);
}

KERNEL_TEST(random_calls_with_snapshots) {
  check_random_calls(kernel, {.snapshots = true}, kernel.scaled(25, 10), kernel.random());
}

KERNEL_TEST(random_drafts) {
  check_random_calls(kernel, {.drafts = true}, kernel.scaled(30, 10), kernel.random());
  check_random_calls(kernel, {.snapshots = true, .drafts = true}, kernel.scaled(20, 8),
                     kernel.random());
}

KERNEL_TEST(each_node_is_its_ancestors_run_as_a_chain) {
  Random random = kernel.random();
  int round = 0;
  for (const Tree tree : {Tree::kDeep, Tree::kWide, Tree::kForest, Tree::kBestFirst}) {
    const int64_t nodes = std::min<int64_t>(40, kernel.largest_tree());
    Recipe recipe = kernel.small_recipe({nodes}, random_options(random));
    if (++round > 2) recipe.options["conv_width"] = "4";
    recipe.per_channel_gate = round % 2 == 0;
    recipe.value_heads = kernel.scaled(2, 1);
    recipe.tree = tree;
    check_against_chains(kernel, recipe, random.permutation(nodes));
  }
}

KERNEL_TEST(the_largest_trees) {
  Random random = kernel.random();
  const Tree only = random.pick({Tree::kDeep, Tree::kBestFirst});
  const int64_t nodes = kernel.largest_tree();
  for (const Tree tree : {Tree::kNone, Tree::kDeep, Tree::kWide, Tree::kForest, Tree::kBestFirst}) {
    if (kernel.is_slow() && tree != only) continue;
    Recipe recipe = kernel.small_recipe({nodes});
    recipe.value_heads = 1;
    recipe.per_channel_gate = random.one_in(2);
    recipe.tree = tree;
    if (random.one_in(2)) recipe.options["conv_width"] = "3";
    check_against_chains(kernel, recipe, {nodes - 1, random.between(0, nodes - 2), 0});
  }
}

// Dense states of a model's size in a pool, which is where kernels take their shortcuts.
KERNEL_TEST(checkpoints_and_drafts_as_an_engine_has_them) {
  for (int variant = 0; variant < kernel.scaled(8, 2); ++variant) {
    Recipe recipe = find_model(variant % 4 == 3 ? "kimi-linear" : "qwen3.5-4b").recurrence_recipe();
    recipe.value_heads = recipe.value_heads / recipe.key_heads * kernel.scaled(2, 1);
    recipe.key_heads = kernel.scaled(2, 1);
    recipe.options["state_layout"] = variant % 3 == 1 ? "vk" : "kv";
    if (variant % 2 == 0) {
      recipe.lengths = {37, 1};
      recipe.snapshot_at = {36, 35, 34, 33, 15, 37};
    } else {
      recipe.lengths = {16, 16};
      recipe.tree = Tree::kBestFirst;
      recipe.last_accepted = {15, 6};
    }
    const Placement dense = {.pool = true, .snapshots_in_pool = variant >= 4, .guarded = true};
    kernel.check(generate(recipe), dense, 1 + variant % 3);
  }
}

KERNEL_TEST(a_snapshot_after_every_token) {
  const int64_t length = kernel.scaled(70, 35);
  Recipe recipe = kernel.small_recipe({3, length});
  recipe.value_heads = 1;
  recipe.snapshot_at = kernel.random().permutation(3 + length);
  for (const bool in_pool : {false, true}) {
    recipe.per_channel_gate = in_pool;
    Placement placement = kernel.hostile();
    placement.pool = placement.snapshots_in_pool = in_pool;
    kernel.check(generate(recipe), placement);
  }
}

KERNEL_TEST(a_16_bit_snapshot_is_rounded_once_and_never_read_back) {
  for (const Tree tree : {Tree::kNone, Tree::kForest}) {
    Recipe recipe = kernel.small_recipe({kernel.scaled(30, 10)}, {{"conv_width", "3"}});
    recipe.tree = tree;
    recipe.snapshot_at = iota(0, recipe.lengths[0]);
    const Case c = generate(recipe);
    Placement placement = guarded();
    Tensors expected = kernel.run(c, placement).outputs;
    placement.snapshot_dtype = tree == Tree::kNone ? GDN_F16 : GDN_BF16;
    for (const char* name : {"snapshots", "history_snapshots"}) {
      expected[name] = expected[name].as(placement.snapshot_dtype);
    }
    expect_same_bits(kernel.run(c, placement).outputs, expected);
  }
}

KERNEL_TEST(a_snapshot_slot_of_minus_one_is_skipped) {
  Recipe recipe = kernel.small_recipe({20}, {{"conv_width", "2"}});
  recipe.snapshot_at = {17, 4, 9};
  const Case c = generate(recipe);
  const Result all = kernel.run(c, guarded());
  Runner runner = kernel.bind(c, guarded());
  const Result before = runner.result();
  runner.call().snapshot_slots = runner.add_input("snapshot_slots", Tensor::of_indices({2, -1, 0}));
  runner.launch();
  const Result after = runner.result();
  for (const char* name : {"snapshots", "history_snapshots"}) {
    expect(worst_head_error(after[name].rows({2, 0}), all[name].rows({0, 2})) < 1e-4,
           "a snapshot is wrong");
    expect_same_bits(after[name].rows(1, 1), before[name].rows(1, 1), name);
  }
}

KERNEL_TEST(many_sequences_read_one_slot) {
  Recipe recipe = kernel.small_recipe({0, 18, 1, 3}, {{"conv_width", "4"}});
  for (const bool commits : {false, true}) {
    if (commits) recipe.last_accepted = {-1, 11, -1, 2};
    Case c = generate(recipe);
    Placement pool = guarded();
    pool.pool = true;
    Runner runner = kernel.bind(c, pool, 2);
    runner.call().read_slots = runner.add_input("read_slots", Tensor::of_indices({0, 0, 0, 0}));
    runner.call().write_slots = runner.add_input("write_slots", Tensor::of_indices({-1, 1, 2, 3}));
    runner.launch();
    for (const char* name : {"initial_state", "initial_history"})
      c.inputs[name] = c[name].rows(Indices(4, 0));
    expect_within_bounds(c, runner.result(), reference(c));
  }
}

KERNEL_TEST(verify_leaves_the_state_and_commit_needs_no_inputs) {
  Recipe recipe = kernel.small_recipe({18, 0, 5}, models()[0].layer_recipe().options);
  recipe.tree = Tree::kBestFirst;
  recipe.last_accepted = {16, -1, 4};
  for (const bool per_channel : {false, true}) {
    recipe.per_channel_gate = per_channel;
    const Case c = generate(recipe);
    Placement pool = guarded();
    pool.pool = true;
    Runner runner = kernel.bind(c, pool);
    runner.plan().verify(runner.call(), runner.context());
    expect_same_bits(runner.result().outputs, {{"final_state", c["initial_state"]},
                                               {"final_history", c["initial_history"]}});

    for (const auto& [name, tensor] : c.inputs) {
      if (name.starts_with("initial_") || name == "last_accepted") continue;
      runner.upload(name, is_index(tensor.dtype()) ? Tensor(GDN_I32, tensor.shape())
                                                   : Tensor::filled(tensor.shape(), kNan));
    }
    runner.resize_workspace();  // a new one, so nothing is left in that either
    runner.plan().commit(runner.call(), runner.context());
    expect_within_bounds(c, runner.result(), reference(c));
  }
}

KERNEL_TEST(reproducible_verify_and_commit_are_decoding) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(8, 2); ++round) {
    Recipe recipe = kernel.small_recipe({kernel.scaled(24, 9), 4}, random_options(random));
    if (round % 2 == 1) recipe.options = models()[round % models().size()].layer_recipe().options;
    if (round % 4 == 2) recipe.key_dim = recipe.value_dim = 64;
    recipe.options["precision"] = "reproducible";
    recipe.per_channel_gate = round % 3 == 1;
    recipe.tree = round == 0 ? Tree::kNone : random_tree(random);
    recipe.last_accepted = {random.between(3, recipe.lengths[0] - 1), random.between(0, 3)};
    recipe.snapshot_at = {recipe.last_accepted[0]};
    recipe.seed = random.bits();
    const Case c = generate(recipe);
    const Result drafts = kernel.run(c);
    for (int64_t n = 0; n < 2; ++n) {
      Indices path = path_to(parents_of(c, n), recipe.last_accepted[n]);
      const Result decoded =
          run_in_pieces(kernel, chain_of(c, n, path), Indices(path.size(), 1), kernel.hostile());
      for (int64_t& token : path) token += c.offsets()[n];
      for (const auto& [name, tensor] : decoded.outputs) {
        expect_same_bits(name == "o" ? drafts[name].rows(path) : drafts[name].rows(n, 1), tensor,
                         name);
      }
      if (n == 0) expect_same_bits(drafts["snapshots"], decoded["final_state"], "snapshots");
    }
  }
}

KERNEL_TEST(ten_thousand_rounds_do_not_drift) {
  const int64_t rounds = kernel.scaled(10'000, 25);
  const Indices parents = {-1, 0, 0, 1};
  Recipe recipe{.key_dim = 8, .value_dim = 8};
  if (!kernel.serves(recipe)) recipe = kernel.small_recipe({});
  recipe.value_heads = 1;
  recipe.lengths = {4 * rounds};
  const Case all = generate(recipe);

  Case drafts = chain_of(all, 0, iota(0, 4));
  drafts.inputs["parent_ids"] = Tensor::of_indices(parents);
  drafts.inputs["last_accepted"] = Tensor::of_indices({0});
  Runner runner = kernel.bind(drafts, {.pool = true});
  Random random = kernel.random();
  Indices accepted_tokens;
  for (int64_t round = 0; round < rounds; ++round) {
    const int64_t accepted = random.between(-1, 3);
    for (const char* name : {"k", "v", "g", "beta"})
      runner.upload(name, all[name].rows(4 * round, 4));
    runner.upload("last_accepted", Tensor::of_indices({accepted}));
    runner.launch();
    for (const int64_t node : path_to(parents, accepted))
      accepted_tokens.push_back(4 * round + node);
  }
  const Case accepted = chain_of(all, 0, accepted_tokens);
  expect_within_bounds(accepted, runner.result(),
                       {{"final_state", reference(accepted)["final_state"]}});
}

KERNEL_TEST(the_journal_is_40_times_smaller_than_a_state_per_node) {
  for (const bool per_channel : {false, true}) {
    Recipe recipe{
        .key_heads = 2, .value_heads = 2, .lengths = {16}, .per_channel_gate = per_channel};
    recipe.last_accepted = {3};
    const size_t bytes = kernel.bind(generate(recipe), {}).call().journal_bytes;
    expect(40 * bytes <= sizeof(float) * 16 * 2 * 128 * 128, std::to_string(bytes) + " bytes");
  }
}

}  // namespace
}  // namespace tests
