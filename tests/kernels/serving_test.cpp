// What serving loops send: padding, drafts in a sequence's own slots, and requests that leave.
#include "random_calls.hpp"

namespace tests {
namespace {

const Placement kPool = {.strides = padded_strides, .pool = true, .guarded = true};

Recipe layer_recipe(const Kernel& kernel, const Indices& lengths) {
  return kernel.small_recipe(lengths, models()[0].layer_recipe().options);
}

void set_slots(Runner& runner, const Indices& read, const Indices& write) {
  runner.call().read_slots = runner.add_input("read_slots", Tensor::of_indices(read));
  runner.call().write_slots = runner.add_input("write_slots", Tensor::of_indices(write));
}

void expect_zero_rows(const Tensor& output, int64_t first, Where where = Where()) {
  const Tensor rows = output.rows(first, output.shape()[0] - first);
  expect_same_bits(rows, Tensor(rows.dtype(), rows.shape()), "the padding", where);
}

// Slot `slot` of the pool against row `row` of some states and histories, named by `prefix`.
void expect_slot(const Result& pool, int64_t slot, const Tensors& wanted, const std::string& prefix,
                 int64_t row, Where where = Where()) {
  for (const std::string kind : {"state", "history"}) {
    expect_same_bits(pool["final_" + kind].rows(slot, 1), wanted.at(prefix + kind).rows(row, 1),
                     kind + " of slot " + std::to_string(slot), where);
  }
}

KERNEL_TEST(padding_tokens_are_not_read_and_their_outputs_are_zeros) {
  for (const int variant : {0, 1, 2}) {
    Recipe recipe = variant == 0 ? kernel.small_recipe({2, 14}) : layer_recipe(kernel, {2, 14});
    if (variant == 2) {
      recipe.tree = Tree::kBestFirst;
      recipe.last_accepted = {1, 9};
    }
    Tensors expected = kernel.run(generate(recipe)).outputs;
    recipe.padding = 19;
    Result padded = kernel.run(generate(recipe), kernel.hostile(), 1 + variant);
    expect_zero_rows(padded["o"], 16);
    padded.outputs["o"] = padded["o"].rows(0, 16);
    expect_same_bits(padded.outputs, expected);
  }
}

KERNEL_TEST(the_convolution_alone_zeros_its_padding) {
  Recipe recipe = kernel.small_recipe({3, 1}, {{"conv_width", "4"}});
  recipe.padding = 5;
  Runner runner = kernel.bind(generate(recipe), guarded(scattered_strides), 2);
  runner.call().q_conv.output = runner.add_output("q", 1, recipe.key_dim);
  runner.call().k_conv.output = runner.add_output("k", 1, recipe.key_dim);
  runner.call().v_conv.output = runner.add_output("v", 2, recipe.value_dim);
  runner.plan().convolve(runner.call(), runner.context());
  const Result result = runner.result();
  for (const char* name : {"q", "k", "v"}) expect_zero_rows(result[name], 4);
}

// Also a verify of more padding than its sequences could have drafts.
KERNEL_TEST(a_batch_may_be_nothing_but_padding) {
  for (const Indices& lengths : {Indices{}, Indices{0}}) {
    Recipe recipe{.key_dim = 4, .value_dim = 4, .lengths = lengths};
    recipe.last_accepted = Indices(lengths.size(), -1);
    recipe.padding = GDN_MAX_DRAFTS + 1;
    expect_zero_rows(kernel.run(generate(recipe), guarded())["o"], 0);
  }
}

KERNEL_TEST(padding_sequences_may_name_any_slot) {
  for (const bool commits : {false, true}) {
    Recipe recipe = layer_recipe(kernel, {2, 13, 0, 0});
    recipe.padding = 2;
    if (commits) recipe.last_accepted = {1, 5, -1, -1};
    const Case c = generate(recipe);
    Case moved = c;
    for (const char* name : {"initial_state", "initial_history"}) {
      moved.inputs[name] = c[name].rows({3, 1, 0, 0});
    }
    const Result expected = kernel.run(moved);
    for (const int64_t named : {0, 3}) {  // a free slot, and one that is being written
      Runner runner = kernel.bind(c, kPool, 2);
      set_slots(runner, {3, 1, named, named}, {3, 1, named, named});
      runner.launch();
      const Result result = runner.result();
      expect_same_bits(result["o"], expected["o"], "o");
      expect_slot(result, 3, expected.outputs, "final_", 0);
      expect_slot(result, 1, expected.outputs, "final_", 1);
      for (const int64_t slot : {0, 2}) expect_slot(result, slot, c.inputs, "initial_", slot);
    }
  }
}

// Heads of 32 in a dense pool are worked on where they lie, and the others in a copy.
KERNEL_TEST(a_snapshot_in_the_slot_that_is_read_has_the_bits_of_any_other) {
  Random random = kernel.random();
  int round = 0;
  for (const Tree tree : {Tree::kNone, Tree::kChain, Tree::kForest, Tree::kDeep}) {
    for (int repeat = 0; repeat < kernel.scaled(6, 2); ++repeat, ++round) {
      const int64_t longer =
          std::min(kernel.largest_tree(), tree == Tree::kDeep ? int64_t{90} : 14);
      Recipe recipe = layer_recipe(kernel, {3, longer});
      if (round % 3 != 2) recipe.key_dim = recipe.value_dim = 32;
      recipe.options["state_layout"] = random.pick({"kv", "kv", "vk"});
      recipe.per_channel_gate = random.one_in(3);
      recipe.tree = tree;
      recipe.snapshot_at = {0, 1, 2, 3, 4, 3 + longer / 2, 2 + longer};
      recipe.seed = random.bits();
      const Case c = generate(recipe);
      Placement placement{.pool = true,
                          .snapshots_in_pool = true,
                          .slots = shuffled_slots,
                          .guarded = true,
                          .seed = random.bits()};
      const Result in_free_slots = kernel.run(c, placement);
      placement.slots = own_snapshot_slots;
      expect_same_bits(kernel.run(c, placement, 1 + round % 3).outputs, in_free_slots.outputs);
    }
  }
}

KERNEL_TEST(a_verify_that_overwrites_its_state_cannot_be_committed) {
  Recipe recipe = layer_recipe(kernel, {3});
  recipe.snapshot_at = {1};
  recipe.last_accepted = {2};
  Case c = generate(recipe);
  c.inputs["beta"] = Tensor::filled(c["beta"].shape(), -1e4F);  // the state does not change
  c.inputs["g"] = Tensor::filled(c["g"].shape(), -1e4F);
  Placement placement = kPool;
  placement.snapshots_in_pool = true;
  Runner runner = kernel.bind(c, placement);
  runner.call().snapshot_slots = runner.add_input("own", Tensor::of_indices({0}));
  runner.plan().verify(runner.call(), runner.context());
  expect_same_bits(runner.result()["final_history"], kernel.run(c)["history_snapshots"], "history");
  const auto commit = [&] {
    runner.plan().commit(runner.call(), runner.context());
    runner.finish();
  };
  expect_error(commit, "journal");
}

KERNEL_TEST(a_request_may_leave_before_its_commit) {
  struct Leaving {
    int64_t read, write, accepted;
  };
  Recipe recipe = layer_recipe(kernel, {3, 3});
  recipe.last_accepted = {2, -1};
  const Case c = generate(recipe);
  const Result expected = kernel.run(c);
  for (const auto [read, write, accepted] :
       {Leaving{1, 1, -1}, Leaving{0, 0, -1}, Leaving{1, -1, 2}, Leaving{77, -1, 99}}) {
    Runner runner = kernel.bind(c, kPool, 2);
    runner.plan().verify(runner.call(), runner.context());
    set_slots(runner, {0, -1}, {-1, 1});  // a newcomer takes slot 1
    runner.plan().run(runner.call(), runner.context());
    const Result taken = runner.result();

    set_slots(runner, {0, read}, {0, write});
    runner.upload("last_accepted", Tensor::of_indices({2, accepted}));
    runner.plan().commit(runner.call(), runner.context());
    const Result result = runner.result();
    expect_slot(result, 0, expected.outputs, "final_", 0);
    expect_slot(result, 1, taken.outputs, "final_", 1);
  }
}

}  // namespace
}  // namespace tests
