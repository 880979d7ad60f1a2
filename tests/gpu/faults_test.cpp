// What only a GPU does with a bad index: it skips that sequence and serves the others as usual.
#include <algorithm>

#include "kernel.hpp"

namespace tests {
namespace {

constexpr int64_t kSlots = 4;

// Sequences 0 and 2 are long enough for chunks, and the others are not.
Case four_sequences(const Kernel& kernel) {
  Recipe recipe =
      kernel.small_recipe({13, 2, 14, 3}, {{"conv_width", "2"}, {"gated_norm", "true"}});
  recipe.value_dim = 8;
  recipe.snapshot_at = {12, 13, 20, 31};
  return generate(recipe);
}

// With the index tensor `argument` set to `values`, the sequences in `skipped` write nothing, the
// others what they do in the sound call, and the status word names that argument.
void expect_skips(const Kernel& kernel, gdn_view gdn_call::*view, const std::string& argument,
                  const Indices& values, const Indices& skipped) {
  const Note note(argument + " = " + to_string(values));
  const Case c = four_sequences(kernel);
  Placement pool = guarded();
  pool.pool = true;
  const Result sound = kernel.run(c, pool);
  Runner runner = kernel.bind(c, pool);
  const Result before = runner.result();
  runner.call().read_slots = runner.call().write_slots =
      runner.add_input("slots", Tensor::of_indices(iota(0, kSlots)));
  runner.call().*view = runner.add_input("bad " + argument, Tensor::of_indices(values));
  runner.launch();
  expect_error([&] { runner.finish(); }, argument);

  const Result after = runner.result();
  for (int64_t n = 0; n < kSlots; ++n) {
    const Result& wanted = std::count(skipped.begin(), skipped.end(), n) != 0 ? before : sound;
    for (const auto& [name, tensor] : after.outputs) {
      const int64_t first = name == "o" ? c.offsets()[n] : n;
      const int64_t count = name == "o" ? c.lengths()[n] : 1;
      expect_same_bits(tensor.rows(first, count), wanted[name].rows(first, count),
                       name + " of sequence " + std::to_string(n));
    }
  }
}

GPU_KERNEL_TEST(a_bad_slot_skips_only_its_sequence) {
  expect_skips(kernel, &gdn_call::read_slots, "read_slots", {kSlots, 1, 2, -2}, {0, 3});
  expect_skips(kernel, &gdn_call::snapshot_slots, "snapshot_slots", {0, 1, kSlots, 3}, {2});
}

GPU_KERNEL_TEST(the_writers_of_a_shared_slot_are_skipped) {
  expect_skips(kernel, &gdn_call::write_slots, "write_slots", {0, 2, 2, 3}, {1, 2});
  expect_skips(kernel, &gdn_call::write_slots, "write_slots", {3, 1, 2, 0}, {0, 3});
  expect_skips(kernel, &gdn_call::snapshot_slots, "snapshot_slots", {1, 1, 2, 3}, {0, 1});
}

GPU_KERNEL_TEST(bad_offsets_skip_only_the_sequences_they_touch) {
  expect_skips(kernel, &gdn_call::cu_seqlens, "cu_seqlens", {1, 13, 15, 29, 32}, {0});
  expect_skips(kernel, &gdn_call::cu_seqlens, "cu_seqlens", {0, 13, 99, 29, 32}, {1, 2});
  // The third sequence looks sound by itself, but claims tokens of the first.
  expect_skips(kernel, &gdn_call::cu_seqlens, "cu_seqlens", {0, 13, 5, 29, 32}, {1, 2});
}

// The workspace has no room for the chunks of the longer one.
GPU_KERNEL_TEST(a_sequence_beyond_max_seqlen_is_skipped) {
  const Case c = generate(kernel.small_recipe({3, 40, 13}, {{"gated_norm", "true"}}));
  Placement pool = guarded();
  pool.pool = true;
  const Result sound = kernel.run(c, pool);
  for (const int64_t bound : {3, 13}) {
    Runner runner = kernel.bind(c, pool);
    const Result before = runner.result();
    runner.call().max_seqlen = bound;
    runner.resize_workspace();
    runner.launch();
    expect_error([&] { runner.finish(); }, "cu_seqlens");
    const Result after = runner.result();
    for (int64_t n = 0; n < 3; ++n) {
      const int64_t first = c.offsets()[n], length = c.lengths()[n];
      const Result& wanted = length > bound ? before : sound;
      expect_same_bits(after["o"].rows(first, length), wanted["o"].rows(first, length), "o");
      expect_same_bits(after["final_state"].rows(n, 1), wanted["final_state"].rows(n, 1), "state");
    }
  }
}

GPU_KERNEL_TEST(a_snapshot_may_not_take_a_slot_of_the_pool_that_is_in_use) {
  Recipe recipe = kernel.small_recipe({2, 2});
  recipe.snapshot_at = {3};
  Placement pool = guarded();
  pool.pool = pool.snapshots_in_pool = true;
  const Case c = generate(recipe);
  Runner runner = kernel.bind(c, pool);
  runner.call().snapshot_slots = runner.add_input("slot in use", Tensor::of_indices({0}));
  runner.launch();
  expect_error([&] { runner.finish(); }, "snapshot_slots");
  const Tensor states = runner.result()["final_state"];
  expect_same_bits(states.rows(0, 1), kernel.run(c)["final_state"].rows(0, 1), "the slot's owner");
  expect_same_bits(states.rows(1, 1), c["initial_state"].rows(1, 1), "the skipped sequence");
}

// Whether or not cu_seqlens is sound, the last sequence must not take it for its own.
GPU_KERNEL_TEST(a_snapshot_of_a_padding_token_is_skipped) {
  Recipe recipe = kernel.small_recipe({1, 1, 2}, {{"conv_width", "3"}});
  recipe.tree = Tree::kChain;
  recipe.snapshot_at = {7};
  recipe.padding = 4;
  const Case c = generate(recipe);
  Placement pool = guarded();
  pool.pool = pool.snapshots_in_pool = true;
  for (const int64_t second_bound : {1, -1}) {
    Runner runner = kernel.bind(c, pool);
    runner.upload("cu_seqlens", Tensor::of_indices({0, second_bound, 2, 4}));
    runner.call().read_slots = runner.add_input("read_slots", Tensor::of_indices({0, 1, 2}));
    runner.call().write_slots = runner.add_input("nowhere", Tensor::of_indices({-1, -1, -1}));
    runner.call().snapshot_slots = runner.add_input("own slot", Tensor::of_indices({2}));
    runner.launch();
    expect_error([&] { runner.finish(); }, "snapshot_at");
    expect_same_bits(runner.result().outputs, {{"final_state", c["initial_state"]},
                                               {"final_history", c["initial_history"]}});
  }
}

GPU_KERNEL_TEST(a_draft_beyond_the_limit_is_skipped) {
  Recipe recipe{.key_dim = 4, .value_dim = 4, .lengths = {GDN_MAX_DRAFTS, 1}};
  recipe.last_accepted = {0, -1};
  const Case c = generate(recipe);
  Runner runner = kernel.bind(c, guarded());
  const Result before = runner.result();
  runner.upload("cu_seqlens", Tensor::of_indices({0, GDN_MAX_DRAFTS + 1, GDN_MAX_DRAFTS + 1}));
  runner.launch();
  expect_error([&] { runner.finish(); }, "cu_seqlens");
  const Result after = runner.result();
  expect_same_bits(after["o"], before["o"], "o");
  expect_same_bits(after["final_state"].rows(0, 1), before["final_state"].rows(0, 1), "the state");
}

}  // namespace
}  // namespace tests
