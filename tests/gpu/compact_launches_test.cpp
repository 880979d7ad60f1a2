// Compact pools on the paths that only a GPU has.
#include "compact_calls.hpp"
#include "tuned.hpp"

namespace tests {
namespace {

Placement pooled_and_bounded() {
  Placement placement = guarded(dense_strides);
  placement.pool = placement.max_seqlen = true;
  placement.slots = shuffled_slots;
  return placement;
}

GPU_KERNEL_TEST(a_compact_pool_adds_no_launch_to_a_decode) {
  if (kernel.name().ends_with("chunked")) throw Declined("it is forced on decodes too");
  for (const bool layer : {false, true}) {
    Recipe recipe{.lengths = {1, 0, 1, 1}, .per_channel_gate = layer, .padding = 1};
    if (layer) recipe.options = models()[0].layer_recipe().options;
    const Case c = generate(recipe);
    for (const char* shape : {"decode_values=16", "decode_values=64"}) {
      const Tuned tuned(shape);
      check_compact(kernel, c, pooled_and_bounded(), {layer ? kFloat32 : kInt16, {}, {}}, 7);
    }
    const CompactRunner call(kernel, c, pooled_and_bounded(), {kInt16, {}, {}},
                             AgedSlots(c, kInt16, 8).words);
    const Runner& runner = call.runner();
    const int64_t count = runner.device().count_launches([&] { runner.launch(); });
    expect(count == (layer ? 2 : 1), std::to_string(count) + " launches");
  }
}

GPU_KERNEL_TEST(segments_start_from_a_compact_slot) {
  if (kernel.name().ends_with("recurrent")) throw Declined("it splits no sequence");
  const Tuned tuned(kShortSegments);
  for (const bool per_channel_gate : {false, true}) {
    Recipe recipe{.key_dim = 24, .value_dim = 20, .lengths = {130}};
    recipe.per_channel_gate = per_channel_gate;
    recipe.snapshot_at = {3, 40, 63};
    const CompactFormat format = per_channel_gate ? kInt16 : kFloat32;
    check_compact(kernel, generate(recipe), guarded(), {format, format, format}, 5);
  }
}

GPU_KERNEL_TEST(a_chain_is_appended_across_passes) {
  Recipe recipe{.key_dim = 16, .value_dim = 128, .lengths = {7, 6}};
  recipe.options = {{"gated_norm", "true"}};
  const Case c = generate(recipe);
  const Result at_once = check_compact(kernel, c, pooled_and_bounded(), {kInt16, {}, {}}, 2);
  const Tuned tuned(kSmallestPasses);
  expect_same_bits(check_compact(kernel, c, pooled_and_bounded(), {kInt16, {}, {}}, 2).outputs,
                   at_once.outputs);
}

}  // namespace
}  // namespace tests
