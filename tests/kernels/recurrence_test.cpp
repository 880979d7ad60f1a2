// The recurrence against known answers and the reference: shapes, options, types and strides.
#include <algorithm>
#include <cmath>
#include <filesystem>

#include "harness/cases/case_file.hpp"
#include "random_calls.hpp"

namespace tests {
namespace {

KERNEL_TEST(case_files) {
  std::vector<std::string> paths;
  for (const auto& file : std::filesystem::directory_iterator(cases_directory())) {
    if (file.path().extension() == ".safetensors") paths.push_back(file.path().string());
  }
  if (paths.size() < 22) throw std::runtime_error("case files are missing");
  std::sort(paths.begin(), paths.end());
  for (const std::string& path : paths) {
    const Note note(path);
    Case c = read_case(path);
    for (const char* precision : {"precise", "fast", "reproducible"}) {
      c.options["precision"] = precision;
      if (!kernel.serves(c)) continue;
      kernel.check(c);
      if (!kernel.is_slow()) kernel.check(c, guarded(dense_strides), 2);
    }
  }
}

KERNEL_TEST(random_calls) {
  check_random_calls(kernel, {}, kernel.scaled(100, 30), kernel.random());
}

KERNEL_TEST(every_length_in_one_batch) {
  const Indices lengths = kernel.is_slow() ? Indices{0, 1, 2, 15, 16, 17, 0, 33, 65} : iota(0, 70);
  Recipe recipe = kernel.small_recipe(lengths);
  for (const bool per_channel : {false, true}) {
    recipe.per_channel_gate = per_channel;
    kernel.check(generate(recipe));
  }
}

KERNEL_TEST(extreme_head_sizes) {
  Random random = kernel.random();
  std::vector<Shape> sizes = {{1, 1}, {1, 512}, {512, 1}, {17, 15}, {255, 33}, {31, 257}};
  if (!kernel.is_slow()) sizes.insert(sizes.end(), {{512, 512}, {511, 509}, {256, 256}});
  for (const Shape& dims : sizes) {
    for (const char* layout : {"kv", "vk"}) {
      const int64_t length = kernel.is_only_fast() ? 35 : kernel.scaled(13, 7);
      Recipe recipe{.key_dim = dims[0], .value_dim = dims[1], .lengths = {length, 1}};
      if (kernel.device() == GDN_DEVICE_CPU) recipe.snapshot_at = {4};
      recipe.options["state_layout"] = layout;
      recipe.per_channel_gate = random.one_in(2);
      if (kernel.serves(recipe)) kernel.check(generate(recipe), guarded());
    }
  }
}

// Kernels work directly on dense fp32 states of the usual sizes, and copy any others.
KERNEL_TEST(dense_states_of_model_sizes) {
  Random random = kernel.random();
  for (const Shape& dims : {Shape{64, 64}, Shape{128, 128}, Shape{96, 192}}) {
    for (int variant = 0; variant < 8; ++variant) {
      if (kernel.is_slow() && variant != 0 && variant != 7) continue;
      Recipe recipe{.value_heads = kernel.scaled(2, 1), .key_dim = dims[0], .value_dim = dims[1]};
      recipe.lengths = kernel.is_slow() ? Indices{1, 18} : Indices{1, 2, 0, 1, 5, 19};
      recipe.options["state_layout"] = (variant & 1) != 0 ? "vk" : "kv";
      recipe.per_channel_gate = (variant & 2) != 0;
      recipe.dtype = random.pick({GDN_F32, GDN_BF16});
      Placement placement = guarded(dense_strides);
      placement.pool = (variant & 4) != 0;
      if (random.one_in(2)) placement.slots = shuffled_slots;
      for (const std::string& precision : kernel.precisions(recipe)) {
        recipe.options["precision"] = precision;
        if (precision == "precise" || kernel.is_only_fast() || random.one_in(3))
          kernel.check(generate(recipe), placement);
      }
    }
  }
}

KERNEL_TEST(groups_of_value_heads) {
  for (const int64_t group : kernel.is_slow() ? Indices{3, 9} : iota(1, 9)) {
    for (const char* head_map : {"grouped", "tiled"}) {
      Recipe recipe = kernel.small_recipe({kernel.scaled(14, 5), 1}, {{"head_map", head_map}});
      recipe.key_heads = group == 9 ? kernel.scaled(2, 1) : 2;
      recipe.value_heads = recipe.key_heads * group;
      recipe.per_channel_gate = group % 4 == 1;
      kernel.check(generate(recipe));
    }
  }
}

KERNEL_TEST(the_most_heads) {
  Recipe recipe{.key_heads = 256, .value_heads = GDN_MAX_HEADS, .key_dim = 4, .value_dim = 8};
  recipe.lengths = {kernel.scaled(7, 2)};
  kernel.check(generate(recipe), guarded(), 3);
}

KERNEL_TEST(calls_without_tokens) {
  for (const Indices& lengths : {Indices{0}, Indices{0, 0, 0}, Indices{}}) {
    for (const bool initial_state : {true, false}) {
      Recipe recipe = kernel.small_recipe(lengths);
      recipe.initial_state = initial_state;
      const Case c = generate(recipe);
      const Tensor state = kernel.run(c, guarded())["final_state"];
      expect_same_bits(state, initial_state ? c["initial_state"] : Tensor(GDN_F32, state.shape()),
                       "final_state");
    }
  }
}

KERNEL_TEST(each_output_is_optional) {
  const Case c = generate(kernel.small_recipe({19, 1}));
  const Result both = kernel.run(c, guarded());
  for (const bool without_o : {true, false}) {
    const Runner runner = kernel.bind(c, guarded());
    const Result before = runner.result();
    (without_o ? runner.call().o : runner.call().state_out) = {};
    runner.launch();
    const Result after = runner.result();
    expect_same_bits(after["o"], (without_o ? before : both)["o"], "o");
    expect_same_bits(after["final_state"], (without_o ? both : before)["final_state"], "state");
  }
}

KERNEL_TEST(a_stride_of_zero_broadcasts) {
  const int64_t length = 19;
  const Case c = generate(kernel.small_recipe({length, length}));
  const Runner runner = kernel.bind(c, guarded());
  runner.call().beta.stride[0] = runner.call().g.stride[0] = runner.call().q.stride[0] = 0;
  runner.call().state_in.stride[0] = 0;
  runner.launch();
  Case repeated = c;
  for (const char* name : {"beta", "g", "q", "initial_state"}) {
    repeated.inputs[name] = c[name].rows(Indices(c[name].shape()[0], 0));
  }
  expect_within_bounds(repeated, runner.result(), reference(repeated));
}

// With beta = 0 and no decay, the state only passes from one type to another.
KERNEL_TEST(states_widen_exactly_and_narrow_to_nearest_even) {
  Case c = generate(kernel.small_recipe({1, 9}));
  c.inputs.erase("g");
  c.inputs["beta"] = Tensor(GDN_F32, c["beta"].shape());
  Random random = kernel.random();
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    Tensor& state = c.inputs["initial_state"] = c["initial_state"].as(GDN_F32);
    for (int64_t i = 0; i < state.size(); ++i) {
      // Halfway between two neighbours, or just off it. In f16 this includes subnormal numbers.
      const auto bits =
          static_cast<std::uint16_t>(random.between(dtype == GDN_F16 ? 1 : 0x3000, 0x5000));
      const float tie = (widen(bits, dtype) + widen(bits + 1, dtype)) / 2;
      state.set(
          i, std::nextafter(tie, random.pick({0.F, tie, tie, 2 * tie})) * random.pick({-1.F, 1.F}));
    }
    Placement narrowing = guarded(dtype == GDN_BF16 ? dense_strides : padded_strides);
    narrowing.state_dtype = dtype;
    expect_same_bits(kernel.run(c, narrowing)["final_state"], state.as(dtype), "narrowed");
    state = state.as(dtype);
    expect_same_bits(kernel.run(c, guarded())["final_state"], state.as(GDN_F32), "widened");
  }
}

KERNEL_TEST(narrow_outputs_are_the_wide_ones_rounded) {
  const Case c = generate(kernel.small_recipe({21, 1}));
  const Tensor wide = kernel.run(c, guarded())["o"];
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    Placement placement = guarded();
    placement.output_dtype = dtype;
    expect_same_bits(kernel.run(c, placement)["o"], wide.as(dtype), "o");
  }
}

KERNEL_TEST(short_and_zero_keys_meet_the_floor_of_the_l2norm) {
  Case c = generate(kernel.small_recipe(
      {20, 1}, {{"qk_l2norm", "true"}, {"l2norm_eps", "0"}, {"l2norm_floor", "1e-3"}}));
  for (const char* name : {"q", "k"}) {
    Tensor& x = c.inputs[name];
    const float factors[] = {1, 1e-4F, 0};
    for (int64_t i = 0; i < x.size(); ++i) x.set(i, x.at(i) * factors[i / x.row_size() % 3]);
  }
  kernel.check(c);
}

KERNEL_TEST(saturated_raw_gates) {
  Random random = kernel.random();
  for (const char* gate : {"softplus", "bounded"}) {
    Recipe recipe = kernel.small_recipe({35, 1}, {{"gate", gate}, {"beta_form", "sigmoid"}});
    for (const bool per_channel : {false, true}) {
      recipe.per_channel_gate = per_channel;
      Case c = generate(recipe);
      for (const char* name : {"g", "beta"}) {
        for (int64_t i = 0; i < c[name].size(); i += random.between(1, 9)) {
          c.inputs[name].set(i,
                             random.pick({-1e30F, -200.F, -88.F, -20.F, 20.F, 89.F, 200.F, 1e30F}));
        }
      }
      kernel.check(c);
    }
  }
}

KERNEL_TEST(a_million_tokens_in_one_call) {
  Recipe recipe{.key_dim = 2, .value_dim = 3, .lengths = {kernel.scaled(1'000'003, 2'003)}};
  if (!kernel.serves(recipe)) {
    recipe = kernel.small_recipe({kernel.scaled(66'003, 300)});
    recipe.value_heads = 1;
  }
  kernel.check(generate(recipe), guarded(dense_strides));
}

}  // namespace
}  // namespace tests
