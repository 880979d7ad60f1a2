// How much workspace a GPU plan asks for. Every other test runs in just the size that it asks for.
#include "tuned.hpp"

namespace tests {
namespace {

constexpr size_t kMib = 1 << 20;

gdnkit::Plan plan_of(const Kernel& kernel, Recipe recipe) {
  recipe.lengths = {0};
  recipe.initial_state = false;
  Settings settings;
  settings.kernel = kernel.name();
  settings.device = kernel.device();
  return gdnkit::Plan(configure(generate(recipe), settings));
}

gdnkit::Limits limits_of(int64_t tokens, int64_t sequences, int64_t max_seqlen = 0) {
  gdnkit::Limits limits;
  limits.tokens = tokens;
  limits.sequences = sequences;
  limits.max_seqlen = max_seqlen;
  return limits;
}

GPU_KERNEL_TEST(a_layer_of_131072_tokens_fits_in_512_mib) {
  for (const char* model : {"qwen3.5-4b", "kimi-linear"}) {
    Recipe recipe = find_model(model).layer_recipe();
    for (const std::string& precision : kernel.precisions(recipe)) {
      recipe.options["precision"] = precision;
      gdnkit::Limits limits = limits_of(131072, 1024);
      limits.drafts = 1;
      const size_t bytes = plan_of(kernel, recipe).workspace_size(limits);
      expect(bytes <= 512 * kMib, model + (" takes " + std::to_string(bytes / kMib) + " MiB"));
    }
  }
}

GPU_KERNEL_TEST(a_decode_asks_for_no_room_for_chunks) {
  if (kernel.name().ends_with("chunked")) throw Declined("it takes even one token as a chunk");
  const auto bytes = [&](const Recipe& recipe) {
    return plan_of(kernel, recipe).workspace_size(limits_of(128, 128, 1));
  };
  const Model& model = models()[0];
  const size_t tables = 16 << 10;
  const size_t rows_before_the_norm = sizeof(float) * 128 * model.value_heads * model.value_dim;
  expect(bytes(model.recurrence_recipe()) <= tables, "the op takes more than its tables");
  expect(bytes(model.layer_recipe()) <= tables + rows_before_the_norm, "the layer takes more");
}

// Or a buffer for the largest call would not serve a smaller one.
GPU_KERNEL_TEST(the_workspace_rises_with_each_limit) {
  Random random = kernel.random();
  const auto any = [&](int bits) { return random.between(1, 1 << random.between(0, bits)); };
  for (int round = 0; round < 40; ++round) {
    const Tuned tuned("pass_kib=" + std::to_string(any(19)) +
                      (random.one_in(2) ? std::string(",") + kShortSegments : ""));
    Recipe recipe{.value_heads = any(5), .key_dim = any(7), .value_dim = any(7)};
    if (random.one_in(2)) recipe.options = models()[0].layer_recipe().options;
    const gdnkit::Plan plan = plan_of(kernel, recipe);
    int falls = 0;
    for (int i = 0; i < 200; ++i) {
      gdnkit::Limits limits = limits_of(any(18), any(10), any(18));
      limits.snapshots = any(6) - 1;
      limits.drafts = random.pick({0, 1});
      const size_t before = plan.workspace_size(limits);
      limits.*random.pick({&gdn_limits::tokens, &gdn_limits::sequences, &gdn_limits::snapshots,
                           &gdn_limits::max_seqlen}) += any(12);
      falls += plan.workspace_size(limits) < before ? 1 : 0;
    }
    expect(falls == 0, "it fell " + std::to_string(falls) + " times");
  }
}

GPU_KERNEL_TEST(bad_tuning_is_refused_by_name) {
  for (const auto& [settings, words] : {std::pair{"pass_kb=1", "with names among chunked_from"},
                                        {"pass_kib", "expected name=value"},
                                        {"pass_kib=0", "expected pass_kib from 1 to"},
                                        {"chunks_ahead=1x", "expected chunks_ahead from 0 to 2"}}) {
    const Tuned tuned(settings);
    expect_error([&] { plan_of(kernel, {}); }, words);
  }
}

}  // namespace
}  // namespace tests
