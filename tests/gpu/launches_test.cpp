// The shapes of launch that the GPU code chooses between, and its promises about streams.
#include "random_calls.hpp"
#include "tuned.hpp"

namespace tests {
namespace {

// Each head size, gate and format of operands is a scan with its own use of shared memory. Five
// chunks go round its ring of stages, and 80 values leave the last block partly idle.
GPU_KERNEL_TEST(every_format_of_chunks) {
  struct Format {
    const char* precision;
    gdn_dtype dtype;
    bool per_channel_gate;
  };
  if (!kernel.name().ends_with("chunked")) throw Declined("it has no chunks");
  for (const int64_t key_dim : {64, 128}) {
    for (const Format format : {Format{"fast", GDN_BF16, false}, Format{"precise", GDN_BF16, false},
                                Format{"precise", GDN_F32, false}, Format{"fast", GDN_F16, true},
                                Format{"precise", GDN_BF16, true}}) {
      Recipe recipe{.key_dim = key_dim, .value_dim = kernel.scaled(80, 16), .lengths = {133}};
      recipe.options = {{"precision", format.precision}, {"qk_l2norm", "true"}};
      recipe.dtype = format.dtype;
      recipe.per_channel_gate = format.per_channel_gate;
      recipe.snapshot_at = {40, 63};
      kernel.check(generate(recipe));
    }
  }
}

// Alone, a sequence gets narrow blocks, and in a batch that fills the GPU wide ones. This is also
// the largest stage there is.
GPU_KERNEL_TEST(same_bits_from_narrow_and_wide_blocks) {
  const int64_t sequences = kernel.device() == GDN_DEVICE_EMULATOR ? 3 : kernel.scaled(300, 70);
  Recipe recipe{.key_dim = 128, .value_dim = 80, .lengths = Indices(sequences, 12)};
  recipe.lengths[0] = 40;
  recipe.per_channel_gate = true;
  const Case batch = generate(recipe);
  const Result together = kernel.run(batch);
  expect_within_bounds(batch, together, answers(batch));
  const Result alone = kernel.run(chain_of(batch, 0, iota(0, 40)));
  expect_same_bits(together["o"].rows(0, 40), alone["o"], "o");
  expect_same_bits(together["final_state"].rows(0, 1), alone["final_state"], "final_state");
}

// Two tasks for each looping block, and a NaN that the output warps have to hear of.
GPU_KERNEL_TEST(same_bits_from_every_shape_of_the_scan) {
  if (!kernel.name().ends_with("chunked")) throw Declined("it has no scan");
  for (const char* precision : {"fast", "precise"}) {
    Recipe recipe{.value_dim = 48, .lengths = {133, 40, 33}, .options = {{"precision", precision}}};
    recipe.dtype = GDN_BF16;
    Case c = generate(recipe);
    c.inputs["v"].set(170 * c["v"].row_size(), kNan);
    const Tuned plainest("scanning_warps=4,chunks_ahead=0");
    const Result expected = kernel.run(c);
    expect_within_bounds(c, expected, answers(c));
    for (const char* shape :
         {"scanning_warps=1,chunks_ahead=2,looping_blocks=1", "scanning_warps=2,chunks_ahead=1",
          "scanning_warps=2,chunks_ahead=2,output_warps=0"}) {
      const Tuned tuned(shape);
      expect_same_bits(kernel.run(c).outputs, expected.outputs);
    }
  }
}

// Dense tensors take the kernels for heads of 128, and scattered ones those for any heads.
GPU_KERNEL_TEST(same_bits_from_the_kernels_for_fixed_heads) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(16, 2); ++round) {
    Recipe recipe{.value_heads = 2, .lengths = {35, 3}, .options = random_options(random)};
    if (round % 4 < 2) recipe.options.merge(models()[0].layer_recipe().options);
    recipe.options["precision"] = random.pick({"precise", "fast"});
    recipe.per_channel_gate = round % 2 == 1;
    recipe.dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
    recipe.snapshot_at = {20, 36};
    if (random.one_in(2)) recipe.last_accepted = {33, 1};
    recipe.seed = random.bits();
    const Case c = generate(recipe);
    const Result fixed = kernel.run(c, guarded(dense_strides));
    expect_within_bounds(c, fixed, answers(c));
    expect_same_bits(kernel.run(c, guarded(scattered_strides)).outputs, fixed.outputs);
  }
}

// A grid's second and third axes end at 65,535. The emulator needs seconds for this, and its launch
// code is the same for all its kernels, so one of them takes the test.
GPU_KERNEL_TEST(more_than_65536_sequence_heads) {
  if (kernel.is_slow() && kernel.name() != "emulator-nvidia-recurrent") throw Declined("too slow");
  Recipe recipe{.key_heads = 2, .value_heads = 64, .key_dim = 4, .value_dim = 4};
  recipe.lengths = Indices(1025, kernel.scaled(13, 1));
  kernel.check(generate(recipe), guarded());
}

// A capture fails if the call allocates or waits. The replay gets other inputs and other indices,
// so it would also show anything that the host had decided from their values.
GPU_KERNEL_TEST(a_captured_graph_replays_with_new_inputs) {
  if (kernel.device() == GDN_DEVICE_EMULATOR) throw Declined("the emulator has no graphs");
  for (const bool drafts : {false, true}) {
    Recipe recipe = find_model("qwen3.5-4b").layer_recipe();
    recipe.lengths = {70, 1, 16};
    recipe.snapshot_at = {31, 80};
    recipe.tree = drafts ? Tree::kBestFirst : Tree::kNone;
    if (drafts) recipe.last_accepted = {5, 0, -1};
    Case c = generate(recipe);
    Runner runner = kernel.bind(c, guarded());
    const Device::Work replay = runner.device().capture([&] { runner.launch(); });
    replay();
    expect_within_bounds(c, runner.result(), answers(c));

    recipe.lengths = {9, 30, 48};
    ++recipe.seed;
    const Case next = generate(recipe);
    for (const std::string name : {"q", "k", "v", "cu_seqlens", "parent_ids"}) {
      if (!c.has(name)) continue;
      c.inputs[name] = next[name];
      runner.upload(name, next[name]);
    }
    replay();
    expect_within_bounds(c, runner.result(), answers(c));
  }
}

}  // namespace
}  // namespace tests
