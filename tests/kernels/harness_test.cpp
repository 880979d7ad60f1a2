// The instruments themselves: a test that cannot fail proves nothing.
#include <cmath>

#include "kernel.hpp"

namespace tests {
namespace {

Case small_layer() {
  Recipe recipe{.value_heads = 2, .key_dim = 3, .value_dim = 5, .lengths = {4, 4}};
  recipe.options = models()[0].layer_recipe().options;
  recipe.snapshot_at = {5};
  return generate(recipe);
}

PLAIN_TEST(harness, narrowing_rounds_to_nearest_even) {
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    const int infinity = dtype == GDN_BF16 ? 0x7f80 : 0x7c00;
    bool right = widen(dtype == GDN_BF16 ? 0x3f80 : 0x3c00, dtype) == 1;
    for (int bits = 0; bits + 1 < infinity; ++bits) {
      const float low = widen(bits, dtype);
      const float tie = low + (widen(bits + 1, dtype) - low) / 2;
      right = right && narrow(-low, dtype) == (bits | 0x8000) &&
              narrow(tie, dtype) == bits + bits % 2 &&
              narrow(std::nextafter(tie, 0.F), dtype) == bits &&
              narrow(std::nextafter(tie, INFINITY), dtype) == bits + 1;
    }
    expect(right, std::string("a wrong ") + dtype_name(dtype));
    expect(narrow(std::numeric_limits<float>::max(), dtype) == infinity, "no overflow");
    expect(std::isnan(widen(narrow(kNan, dtype), dtype)), "NaN is lost");
  }
}

PLAIN_TEST(harness, the_error_is_that_of_the_worst_head) {
  const Tensor ref = Tensor::of({2, 2, 1}, {3, 3000, 4, 4000});
  const auto error = [&](const std::vector<float>& out, gdn_dtype dtype = GDN_F32) {
    return static_cast<float>(worst_head_error(Tensor::of({2, 2, 1}, out).as(dtype), ref));
  };
  expect_values({error({3.5, 3000, 4, 4000}), error({3, 3000, 4, 4050})}, {0.1F, 0.01F}, 1e-6);
  expect(std::isinf(error({3, kNan, 4, 4000})), "NaN passes");
  expect(std::isinf(error({3, 3000, INFINITY, 4000})), "infinity passes");
  // 3000 lies halfway between 2992 and 3008 in bf16.
  expect(error({3, 3000, 4, 4000}, GDN_BF16) == 0, "rounding counts as error");
  expect(error({3, 2976, 4, 4000}, GDN_BF16) > 3e-3, "more than rounding is forgiven");
  expect(worst_head_error(ref, Tensor(GDN_F32, {2, 2, 1})) > 1, "anything passes for zeros");
}

PLAIN_TEST(harness, bounds_follow_the_device_the_precision_and_the_case) {
  Case c = generate({.key_dim = 2, .value_dim = 2, .lengths = {1000}});
  const Result base = compute(c);
  const auto bound = [&](gdn_device device, gdn_precision precision,
                         Allowance allowance = Allowance::kNone) {
    Result result = base;
    result.device = device;
    result.precision = precision;
    result.outputs["o"].set(0, 100);
    return static_cast<float>(judge(c, result, base.outputs, allowance)[0].bound);
  };
  expect_values(
      {bound(GDN_DEVICE_CPU, GDN_PRECISION_PRECISE), bound(GDN_DEVICE_HIP, GDN_PRECISION_PRECISE),
       bound(GDN_DEVICE_CUDA, GDN_PRECISION_REPRODUCIBLE),
       bound(GDN_DEVICE_CPU, GDN_PRECISION_FAST)},
      {1e-5F, 1e-4F, 1e-5F, 2e-2F}, 0);
  for (const float g : {0.F, -0.01F}) {
    c.inputs["g"] = Tensor::filled({1000, 1}, g);
    expect_values({bound(GDN_DEVICE_CPU, GDN_PRECISION_PRECISE, Allowance::kPerToken)},
                  {g == 0 ? 1.3e-4F : 2.2e-5F}, 0.01);
  }
  c.tolerance = 0.5;
  expect_values({bound(GDN_DEVICE_CPU, GDN_PRECISION_PRECISE)}, {0.5}, 0);
  Result fast = base;
  fast.precision = GDN_PRECISION_FAST;
  for (const float value : {1e30F, kNan}) {
    fast.outputs["o"].set(0, value);
    expect(judge(c, fast, base.outputs)[0].ok() == std::isfinite(value),
           "fast must only be finite");
  }
}

PLAIN_TEST(harness, nan_is_right_only_where_the_inputs_cause_it) {
  Case c = generate({.key_dim = 2, .value_dim = 2, .lengths = {3}});
  const Result clean = compute(c);
  c.inputs["v"].set(2, kNan);
  const Result spoilt = compute(c);
  const auto passes = [&](const Result& result) {
    return judge(c, result, spoilt.outputs)[0].ok();
  };
  expect(passes(spoilt), "the descendants' NaN is refused");
  expect(!passes(clean), "a NaN may vanish");
  Result too_early = spoilt;
  too_early.outputs["o"].set(0, kNan);
  expect(!passes(too_early), "an ancestor may be NaN");
  c.inputs["v"].set(2, 1);
  expect(!passes(spoilt), "NaN passes although the inputs are finite");
}

PLAIN_TEST(harness, a_guarded_placement_shows_stray_and_missing_writes) {
  const Case c = small_layer();
  Settings settings;
  settings.placement = guarded(rows_of_512);
  for (const Verdict& verdict : judge(c, Runner(c, settings).result(), reference(c))) {
    expect(!verdict.ok(), verdict.output + " passes without being written");
  }
  const std::pair<gdn_view gdn_call::*, const char*> targets[] = {
      {&gdn_call::o, "hold o"},
      {&gdn_call::state_out, "hold final_state"},
      {&gdn_call::k, "hold k"}};
  for (const auto& [view, words] : targets) {
    const Runner runner(c, settings);
    runner.launch();
    static_cast<float*>((runner.call().*view).data)[511] = 0;
    expect_error([&] { static_cast<void>(runner.result()); }, words);
  }
}

PLAIN_TEST(harness, a_placement_may_state_the_longest_sequence) {
  const Case c = generate({.key_dim = 2, .value_dim = 2, .lengths = {3, 7, 0}, .padding = 9});
  Indices stated;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Settings settings;
    settings.placement = hostile_placement(seed);
    stated.push_back(Runner(c, settings).call().max_seqlen);
    expect(stated.back() == (settings.placement.max_seqlen ? 7 : 0), "another max_seqlen");
  }
  expect(stated != Indices(stated.size(), stated[0]), "hostile placements always choose alike");
}

// The larger grid is more than the emulator takes in one piece.
GPU_KERNEL_TEST(counting_launches_does_the_work_and_counts_each_kernel_once) {
  const auto launches = [&](int64_t sequences, int calls) {
    const Case c = generate({.key_dim = 4, .value_dim = 4, .lengths = Indices(sequences, 1)});
    const Runner runner = kernel.bind(c, {.batched = true, .guarded = true});
    const int64_t count = runner.device().count_launches([&] {
      for (int call = 0; call < calls; ++call) runner.launch();
    });
    expect_within_bounds(c, runner.result(), answers(c));
    return count;
  };
  if (!kernel.name().empty()) throw Declined("the count is the device's, not a kernel's");
  const int64_t each = launches(2, 1);
  expect(each > 0 && launches(2, 3) == 3 * each, "three calls do not launch three times as many");
  expect(launches(1001, 1) == each, "a large grid counts twice");
}

PLAIN_TEST(harness, the_generator_is_seeded_and_its_cases_are_valid) {
  for (const Model& model : models()) {
    Recipe recipe = find_model(model.name).layer_recipe();
    recipe.lengths = {3, 0};
    recipe.initial_state = false;
    recipe.tree = Tree::kBestFirst;
    const Case c = generate(recipe);
    c.validate();
    expect(c.inputs == generate(recipe).inputs, "one seed gives two cases");
    ++recipe.seed;
    expect(c["v"] != generate(recipe)["v"], "two seeds give one case");
  }
  expect_error([] { find_model("qwen9"); }, "kimi-linear");
}

}  // namespace
}  // namespace tests
