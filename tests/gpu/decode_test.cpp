// A server's step: one token or a few drafts for each sequence, with slots and a stated bound.
#include <algorithm>

#include "random_calls.hpp"
#include "tuned.hpp"

namespace tests {
namespace {

void leave_out_chunked(const Kernel& kernel) {
  if (kernel.name().ends_with("chunked")) throw Declined("it takes even one token as a chunk");
}

Placement as_a_server() {
  Placement placement = guarded(dense_strides);
  placement.projection = Projection::kFused;
  placement.pool = placement.max_seqlen = true;
  placement.slots = shuffled_slots;
  return placement;
}

Recipe small_layer(const Indices& lengths) {
  return {.value_heads = 2, .lengths = lengths, .options = models()[0].layer_recipe().options};
}

// Without max_seqlen the host cannot tell that these are decodes, and takes the recurrent kernel.
GPU_KERNEL_TEST(a_decode_has_the_bits_of_the_recurrent_kernel) {
  leave_out_chunked(kernel);
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(48, 6); ++round) {
    Recipe recipe{.key_heads = 2, .value_heads = 4, .lengths = {1, 0, 1}};
    recipe.options = random_options(random);
    if (round % 3 != 0) {
      recipe.options["conv_width"] = std::to_string(random.pick({4, 4, 3, 2, 1}));
      recipe.options["conv_activation"] = random.pick({"silu", "none"});
    }
    if (round % 2 != 0) recipe.options["gated_norm"] = "true";
    recipe.per_channel_gate = random.one_in(3);
    recipe.dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
    recipe.padding = random.pick({0, 3});
    recipe.seed = random.bits();
    Case c = generate(recipe);
    if (random.one_in(3)) c.convert("initial_state", GDN_BF16);
    if (random.one_in(3)) c.inputs.erase(random.pick({"conv_bias", "dt_bias", "initial_history"}));

    Placement placement = kernel.hostile();
    placement.strides = dense_strides;
    placement.output_dtype = random.pick({GDN_F32, GDN_BF16});
    placement.max_seqlen = false;
    const Result recurrent = kernel.run(c, placement);
    placement.max_seqlen = true;
    const Tuned tuned("decode_values=" + std::to_string(16 << round % 3) +
                      (random.one_in(3) ? ",self_checked_sequences=0" : ""));
    const Note note(describe(c, placement));
    const Result decoded = kernel.run(c, placement);
    expect_within_bounds(c, decoded, answers(c));
    expect_same_bits(decoded.outputs, recurrent.outputs);
  }
}

GPU_KERNEL_TEST(max_seqlen_changes_no_bit_of_the_status_word) {
  const Case c = generate(kernel.small_recipe({1, 1}));
  for (const bool stated : {false, true}) {
    Placement pool = as_a_server();
    pool.slots = slots_in_order;
    pool.max_seqlen = stated;
    Runner runner = kernel.bind(c, pool);
    runner.call().read_slots = runner.add_input("read", Tensor::of_indices({0, 9}));
    runner.call().write_slots = runner.add_input("write", Tensor::of_indices({-1, 0}));
    runner.launch();
    int32_t status = 0;
    runner.device().download(&status, runner.context().status_word, sizeof status);
    expect(status == GDN_FAULT_READ_SLOTS, "the status is " + std::to_string(status));
  }
}

GPU_KERNEL_TEST(a_step_takes_few_launches) {
  leave_out_chunked(kernel);
  const auto expect_launches = [&](const Recipe& recipe, int64_t expected, Where where = Where()) {
    const int64_t found = launches(kernel, generate(recipe), as_a_server());
    expect(found == expected, std::to_string(found) + " launches", where);
  };
  Recipe layer = small_layer({1, 0, 1});
  layer.padding = 2;
  expect_launches({.lengths = {1, 1}}, 1);
  expect_launches(layer, 2);
  layer.key_dim = layer.value_dim = 24;
  expect_launches(layer, 2);

  for (const Tree tree : {Tree::kNone, Tree::kBestFirst}) {
    Recipe drafts = small_layer({8, 3});
    drafts.tree = tree;
    drafts.last_accepted = {2, 0};
    const Runner runner = kernel.bind(generate(drafts), as_a_server());
    const auto verify = [&] { runner.plan().verify(runner.call(), runner.context()); };
    expect(runner.device().count_launches(verify) == 3, "a verify does not take 3 launches");
    runner.finish();
  }
}

// These calls have no checking kernel: each block reaches its own verdict.
GPU_KERNEL_TEST(a_step_that_checks_itself_skips_what_the_checking_kernel_would) {
  leave_out_chunked(kernel);
  struct Fault {
    gdn_view gdn_call::*view;
    const char* argument;
    Indices values, skipped;
  };
  const Fault faults[] = {{&gdn_call::read_slots, "read_slots", {3, 1, -2}, {0, 2}},
                          {&gdn_call::write_slots, "write_slots", {0, 1, 3}, {2}},
                          {&gdn_call::write_slots, "write_slots", {0, 2, 2}, {1, 2}},
                          {&gdn_call::write_slots, "write_slots", {2, 1, 0}, {0, 2}},
                          {&gdn_call::cu_seqlens, "cu_seqlens", {0, 1, 0, 3}, {1, 2}},
                          {&gdn_call::cu_seqlens, "cu_seqlens", {0, 1, 3, 3}, {1, 2}},
                          // The last bound makes the first sequence look like padding.
                          {&gdn_call::cu_seqlens, "cu_seqlens", {0, 1, 0, 0}, {1, 2}}};
  for (const int64_t head_size : {128, 12}) {
    Recipe recipe = small_layer({1, 1, 1});
    recipe.key_dim = recipe.value_dim = head_size;
    recipe.value_heads = 1;
    const Case c = generate(recipe);
    Placement pool = as_a_server();
    pool.slots = slots_in_order;
    const Result sound = kernel.run(c, pool);
    for (const Fault& fault : faults) {
      const Note note(fault.argument + to_string(fault.values));
      Runner runner = kernel.bind(c, pool);
      const Result before = runner.result();
      runner.call().read_slots = runner.call().write_slots =
          runner.add_input("slots", Tensor::of_indices({0, 1, 2}));
      runner.call().*fault.view = runner.add_input("bad", Tensor::of_indices(fault.values));
      expect(runner.device().count_launches([&] { runner.launch(); }) == 2, "it was checked first");
      expect_error([&] { runner.finish(); }, fault.argument);
      for (const auto& [name, tensor] : runner.result().outputs) {
        for (int64_t n = 0; n < 3; ++n) {
          const Result& wanted = std::ranges::count(fault.skipped, n) != 0 ? before : sound;
          expect_same_bits(tensor.rows(n, 1), wanted[name].rows(n, 1), name);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tests
