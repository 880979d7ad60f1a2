// Passes, which bound the workspace and change no bit, and segments, which split a long sequence.
#include <cmath>

#include "random_calls.hpp"
#include "tuned.hpp"

namespace tests {
namespace {

void leave_out_recurrent(const Kernel& kernel) {
  if (kernel.name().ends_with("recurrent")) throw Declined("it splits no sequence");
}

// Heads that forget so slowly that every segment's outputs depend on the first one's state.
Case with_long_memory(const Recipe& recipe) {
  Case c = generate(recipe);
  for (const char* name : {"g", "beta"}) {
    Tensor& gate = c.inputs[name];
    for (int64_t i = 0; i < gate.size(); ++i)
      gate.set(i, gate.at(i) * (*name == 'g' ? 0.01F : 0.2F));
  }
  return c;
}

void expect_same_bits_in_passes(const Kernel& kernel, const Case& c, Where where = Where()) {
  const Placement placement = kernel.hostile();
  const Note note(describe(c, placement));
  const auto run = [&](int64_t& count) {
    const Runner runner = kernel.bind(c, placement);
    count = runner.device().count_launches([&] { runner.launch(); });
    return runner.result();
  };
  int64_t few = 0, many = 0;
  const Result at_once = run(few);
  expect_within_bounds(c, at_once, answers(c), Allowance::kPerToken, where);
  const Tuned tuned(kSmallestPasses);
  expect_same_bits(run(many).outputs, at_once.outputs, where);
  expect(many > few, "there was only one pass", where);
}

GPU_KERNEL_TEST(passes_change_no_bit) {
  for (const bool drafts : {false, true}) {
    Recipe recipe = kernel.small_recipe({5, 70, 0, 9, 33, 0}, models()[0].layer_recipe().options);
    recipe.value_heads = drafts ? 2 : 1;
    recipe.per_channel_gate = !drafts;
    recipe.options["precision"] = drafts ? "fast" : "precise";
    recipe.snapshot_at = {2, 36, 37, 74, 80, 116};
    recipe.padding = 3;
    if (drafts) recipe.last_accepted = {4, 40, -1, -1, 32, -1};
    expect_same_bits_in_passes(kernel, generate(recipe));
  }
}

// A pass of trees holds 1024 tokens at least.
GPU_KERNEL_TEST(passes_cut_no_tree) {
  if (kernel.largest_tree() < GDN_MAX_DRAFTS) throw Declined("its trees are single chunks");
  Recipe recipe{.key_dim = 4, .value_dim = 4, .lengths = {700, 20, 400, 130, 3}};
  recipe.options = {{"gated_norm", "true"}, {"norm_eps", "0.1"}};
  recipe.tree = Tree::kDeep;
  expect_same_bits_in_passes(kernel, generate(recipe));
}

GPU_KERNEL_TEST(a_split_sequence_has_its_own_bits_in_any_batch_and_passes) {
  leave_out_recurrent(kernel);
  for (const bool per_channel_gate : {false, true}) {
    Recipe recipe{.key_dim = 24, .value_dim = 20, .lengths = {20, 200, 3, 128}};
    recipe.per_channel_gate = per_channel_gate;
    recipe.options = {{"precision", per_channel_gate ? "precise" : "fast"}};
    recipe.snapshot_at = {83, 100, 219, 350};
    const Case c = with_long_memory(recipe);
    const Case second = chain_of(c, 1, iota(0, 200));
    const Result whole = kernel.run(second);

    const Tuned tuned(kShortSegments);
    expect_same_bits_in_passes(kernel, c);
    const Result batch = kernel.run(c);
    const Result alone = kernel.run(second);
    expect_same_bits(batch["o"].rows(20, 200), alone["o"], "o");
    expect_same_bits(batch["final_state"].rows(1, 1), alone["final_state"], "final_state");
    expect(alone["o"] != whole["o"], "it was not split");
  }
}

GPU_KERNEL_TEST(a_layer_with_heads_of_128_is_split) {
  leave_out_recurrent(kernel);
  Recipe recipe{.lengths = {130}, .options = models()[0].layer_recipe().options};
  recipe.options["precision"] = kernel.random().pick({"precise", "fast"});
  recipe.dtype = GDN_BF16;
  recipe.last_accepted = {100};
  Case c = generate(recipe);
  c.inputs["A_log"].set(0, -6);
  const Tuned tuned(kShortSegments);
  kernel.check(c, guarded(dense_strides));
}

// The default thresholds, at a length that only a card has the time for.
GPU_KERNEL_TEST(a_long_sequence_with_few_heads_is_split) {
  leave_out_recurrent(kernel);
  if (kernel.is_slow() && kernel.name() != "emulator-nvidia-chunked") throw Declined("too slow");
  const int64_t size = kernel.scaled(128, 16);
  Recipe recipe{.value_heads = kernel.scaled(8, 1), .key_dim = size, .value_dim = size};
  recipe.lengths = {kernel.scaled(32768, 4100)};
  const Case c = with_long_memory(recipe);
  const Runner runner = kernel.bind(c, guarded(dense_strides));
  const int64_t count = runner.device().count_launches([&] { runner.launch(); });
  expect(count >= 5, "no summaries were made and composed");
  expect_within_bounds(c, runner.result(), answers(c));
}

GPU_KERNEL_TEST(what_is_not_finite_reaches_later_segments_and_no_earlier_token) {
  leave_out_recurrent(kernel);
  const Tuned tuned(kShortSegments);
  const Case clean = with_long_memory({.key_dim = 16, .value_dim = 16, .lengths = {160}});
  const Tensor o = kernel.run(clean)["o"];
  Random random = kernel.random();
  for (const char* input : {"k", "v", "g", "beta"}) {
    const int64_t origin = random.between(65, 126);
    const Note note(input + (" of token " + std::to_string(origin)));
    Case c = clean;
    c.inputs[input].set(origin * c[input].row_size(), random.pick({kNan, INFINITY}));
    const Result result = kernel.run(c);
    expect_values(result["o"].rows(0, origin).floats(), o.rows(0, origin).floats(), 0);
    expect(!std::isfinite(result["o"].rows(159, 1).at(0)), "the last output is finite");
    expect(!std::isfinite(result["final_state"].at(0)), "the state is finite");
  }
}

}  // namespace
}  // namespace tests
