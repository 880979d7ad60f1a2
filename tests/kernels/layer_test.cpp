// The convolution and the gated norm: fused with the recurrence, and each alone.
#include <cmath>

#include "random_calls.hpp"

namespace tests {
namespace {

const char* const kStreams[] = {"q", "k", "v"};

float sigmoid(double x) { return static_cast<float>(1 / (1 + std::exp(-x))); }

// The raw input of a channel `age` tokens before `token` of sequence `n`.
float raw_input(const Case& c, const Tensor& stream, int64_t column, int64_t channel, int64_t n,
                int64_t start, int64_t token, int64_t age) {
  const Tensor& parents = c["parent_ids"];
  for (; age > 0 && token >= 0; --age) token = parents.index(start + token);
  if (token >= 0) return stream.at((start + token) * stream.row_size() + column);
  const Shape& shape = c["initial_history"].shape();
  return c["initial_history"].at((n * shape[1] + channel + 1) * shape[2] - 1 - age);
}

// The convolution by its definition, so that the reference is checked too.
Tensors convolved(const Case& c) {
  const Indices offsets = c.offsets();
  const Tensor& weight = c["conv_weight"];
  const int64_t width = weight.shape()[1];
  const bool silu = c.config().conv_activation == GDN_ACTIVATION_SILU;
  Tensors streams;
  int64_t channel = 0;
  for (const char* name : kStreams) {
    const Tensor& in = c[name];
    Tensor& out = streams[name] = Tensor(GDN_F32, in.shape());
    for (int64_t column = 0; column < in.row_size(); ++column, ++channel) {
      for (int64_t t = 0, n = 0; t < offsets.back(); ++t) {
        while (t >= offsets[n + 1]) ++n;
        double sum = c["conv_bias"].at(channel);
        for (int64_t age = 0; age < width; ++age) {
          sum += double{weight.at((channel + 1) * width - 1 - age)} *
                 raw_input(c, in, column, channel, n, offsets[n], t - offsets[n], age);
        }
        out.set(t * in.row_size() + column, static_cast<float>(silu ? sum * sigmoid(sum) : sum));
      }
    }
  }
  return streams;
}

// Likewise the norm.
Tensor normalized(const Case& c, const Tensor& x) {
  const gdnkit::Config config = c.config();
  const int64_t dim = config.value_dim;
  const Tensor& z = c["z"];
  const Tensor& weight = c["norm_weight"];
  Tensor out(GDN_F32, x.shape());
  for (int64_t first = 0; first < x.size(); first += dim) {
    double squares = 0;
    for (int64_t i = first; i < first + dim; ++i) squares += double{x.at(i)} * x.at(i);
    const double rms = std::sqrt(squares / static_cast<double>(dim) + config.norm_eps);
    for (int64_t i = first; i < first + dim; ++i) {
      const float gate =
          sigmoid(z.at(i)) * (config.norm_activation == GDN_ACTIVATION_SILU ? z.at(i) : 1);
      out.set(i, static_cast<float>(x.at(i) / rms * weight.at(i % weight.size()) * gate));
    }
  }
  return out;
}

KERNEL_TEST(random_layers) {
  check_random_calls(kernel, {.layer = true}, kernel.scaled(30, 8), kernel.random());
  check_random_calls(kernel, {.snapshots = true, .layer = true}, kernel.scaled(10, 3),
                     kernel.random());
  check_random_calls(kernel, {.snapshots = true, .drafts = true, .layer = true},
                     kernel.scaled(25, 8), kernel.random());
}

KERNEL_TEST(each_family_on_views_of_its_projections) {
  const std::pair<const char*, Projection> families[] = {{"qwen3.5-27b", Projection::kFused},
                                                         {"qwen3-next", Projection::kInterleaved},
                                                         {"kimi-linear", Projection::kSeparate},
                                                         {"olmo-hybrid", Projection::kSeparate}};
  for (const auto& [name, projection] : families) {
    const Note note(name);
    Recipe recipe = find_model(name).layer_recipe();
    const int64_t key_heads = projection == Projection::kInterleaved ? 2 : kernel.scaled(2, 1);
    recipe.value_heads = recipe.value_heads / recipe.key_heads * key_heads;
    recipe.key_heads = key_heads;
    recipe.lengths = Indices(kernel.scaled(2, 1), kernel.scaled(14, 6));
    recipe.dtype = GDN_BF16;
    Case c = generate(recipe);
    c.inputs.erase("conv_bias");
    for (const char* narrow : {"conv_weight", "norm_weight", "initial_history"})
      c.convert(narrow, GDN_BF16);
    // Within bounds in bf16 only if nothing is narrowed before the norm.
    kernel.check(c,
                 {.projection = projection,
                  .batched = true,
                  .pool = true,
                  .output_dtype = GDN_BF16,
                  .guarded = true},
                 2);
  }
}

// As in Kimi Linear and OLMo Hybrid, and with all that three separate convolutions may differ in.
KERNEL_TEST(each_stream_has_a_convolution_of_its_own) {
  for (const bool commits : {false, true}) {
    Recipe recipe = kernel.small_recipe({14, 2}, {{"conv_width", "4"}, {"qk_l2norm", "true"}});
    if (commits) recipe.last_accepted = {1, 0};
    Case c = generate(recipe);
    const Sizes s = c.sizes();
    Runner runner = kernel.bind(c, guarded(), 2);
    gdnkit::Call& call = runner.call();
    const Tensor unwritten = runner.result()["final_history"];

    const Tensor key_taps = c["conv_weight"].rows(s.key_dim, s.key_dim).as(GDN_BF16);
    call.k_conv.weight = runner.add_input("key_taps", key_taps.reshaped({1, s.key_dim, 4}));
    call.q_conv.bias = call.k_conv.history_in = call.q_conv.history_out = {};
    runner.launch();

    const int64_t stream = 3 * s.key_dim;  // of q or k in a history
    const int64_t slot = 3 * s.channels();
    for (int64_t i = 0; i < key_taps.size(); ++i)
      c.inputs["conv_weight"].set(4 * s.key_dim + i, key_taps.at(i));
    for (int64_t i = 0; i < s.key_dim; ++i) c.inputs["conv_bias"].set(i, 0);
    for (int64_t i = 0; i < 2 * stream; ++i)
      c.inputs["initial_history"].set(i / stream * slot + stream + i % stream, 0);
    Tensors expected = reference(c);
    for (int64_t i = 0; i < 2 * stream; ++i) {
      const int64_t at = i / stream * slot + i % stream;
      expected["final_history"].set(at, unwritten.at(at));
    }
    const Result result = runner.result();
    expect_same_bits(result["final_history"], expected["final_history"], "final_history");
    expected.erase("final_history");
    expect_within_bounds(c, result, expected);
  }
}

// The value heads of a group share the history of q and k, which none may replace before the
// others have read it, however the group is split.
KERNEL_TEST(a_large_group_updates_its_history_in_place) {
  for (int variant = 0; variant < 4; ++variant) {
    Recipe recipe = kernel.small_recipe({2, 5}, {{"conv_width", "4"}, {"qk_l2norm", "true"}});
    recipe.value_heads = variant < 2 ? 9 : 5;
    recipe.snapshot_at = {0, 3};
    if (variant % 2 == 1) recipe.last_accepted = {0, 3};
    kernel.check(generate(recipe), {.pool = true, .guarded = true}, 1 + variant);
  }
}

KERNEL_TEST(every_width_with_calls_shorter_than_the_window) {
  for (const int64_t width :
       kernel.is_slow() ? Indices{1, 2, 5, 16} : iota(1, GDN_MAX_CONV_WIDTH)) {
    Recipe recipe = kernel.small_recipe({1, 0, 2, width - 1, width + 2});
    recipe.options = {{"conv_width", std::to_string(width)}, {"qk_l2norm", "true"}};
    recipe.value_heads = kernel.scaled(2, 1);
    recipe.snapshot_at = {0, 2, 2 * width + 3};
    Placement placement = guarded(width % 3 == 0 ? padded_strides : dense_strides);
    placement.pool = width % 4 != 3;
    placement.taps_first = width % 2 == 1;
    kernel.check(generate(recipe), placement);
  }
}

KERNEL_TEST(histories_are_exact_in_either_axis_order_and_any_type) {
  Recipe recipe = kernel.small_recipe({1, 2, 9}, {{"conv_width", "4"}});
  recipe.snapshot_at = {1, 4, 11};
  for (const gdn_dtype dtype : {GDN_F32, GDN_BF16, GDN_F16}) {
    recipe.dtype = dtype;
    Case c = generate(recipe);
    Tensors expected = reference(c);
    c.convert("initial_history", dtype);
    for (const bool taps_first : {false, true}) {
      const Result result = kernel.run(
          c, {.taps_first = taps_first, .pool = true, .snapshots_in_pool = true, .guarded = true});
      for (const char* name : {"final_history", "history_snapshots"}) {
        expect_same_bits(result[name], expected[name].as(dtype), name);
      }
    }
  }
}

CPU_KERNEL_TEST(a_decode_keeps_to_the_newest_taps_of_a_wider_window) {
  Recipe recipe{
      .key_dim = 32, .value_dim = 48, .lengths = {1, 1}, .options = {{"conv_width", "4"}}};
  for (const gdn_dtype dtype : {GDN_F32, GDN_BF16, GDN_F16}) {
    recipe.dtype = dtype;
    Case c = generate(recipe);
    c.convert("initial_history", dtype);
    for (const bool pool : {false, true}) {
      const Result dense = kernel.run(c, {.pool = pool});
      expect_same_bits(
          kernel.run(c, {.history_window = true, .pool = pool, .guarded = true}).outputs,
          dense.outputs);
    }
  }
}

KERNEL_TEST(the_layer_is_its_three_parts_in_turn) {
  Recipe recipe = kernel.small_recipe({19, 2}, find_model("kimi-linear").layer_recipe().options);
  recipe.tree = Tree::kDeep;
  const Case c = generate(recipe);
  Case middle = c;
  for (auto& [name, stream] : convolved(c)) middle.inputs[name] = stream;
  for (const char* name : {"conv_weight", "conv_bias", "initial_history", "z", "norm_weight"})
    middle.inputs.erase(name);
  for (const char* name : {"conv_width", "gated_norm"}) middle.options.erase(name);
  Tensors expected = reference(middle);
  expected["o"] = normalized(c, expected["o"]);
  expect_within_bounds(c, kernel.run(c), expected);
}

void add_convolved_outputs(const Case& c, Runner& runner) {
  gdn_conv* convs[] = {&runner.call().q_conv, &runner.call().k_conv, &runner.call().v_conv};
  for (int i = 0; i < 3; ++i) {
    const Shape& shape = c[kStreams[i]].shape();
    convs[i]->output = runner.add_output(kStreams[i], shape[1], shape[2]);
  }
}

void expect_convolved(const Result& result, const Tensors& streams) {
  for (const auto& [name, stream] : streams)
    expect(worst_head_error(result[name], stream) < 1e-5, name + " is wrong");
}

KERNEL_TEST(the_convolution_alone) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(8, 2); ++round) {
    Recipe recipe = kernel.small_recipe(round % 4 == 3 ? Indices{5, 5} : Indices{21, 0, 1, 2});
    recipe.options = {{"conv_width", std::to_string(round == 0 ? 4 : random.between(1, 16))},
                      {"conv_activation", random.pick({"silu", "none"})},
                      {"qk_l2norm", "true"}};
    recipe.tree = round % 2 == 0 ? Tree::kChain : random_tree(random);
    recipe.dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
    recipe.snapshot_at = random_snapshots(recipe.lengths, random);
    Case c = generate(recipe);
    const Tensors streams = convolved(c);
    if (round % 2 == 0) c.inputs.erase("parent_ids");

    Placement placement = kernel.hostile();
    placement.output_dtype = random.pick({GDN_F32, GDN_BF16});
    const Note note(describe(c, placement));
    Runner runner = kernel.bind(c, placement, 1 + round % 3);
    add_convolved_outputs(c, runner);
    Tensors expected = runner.result().outputs;  // what it does not use stays as it is
    for (auto& [name, tensor] : reference(c)) {
      if (name.find("history") != std::string::npos) expected[name] = tensor;
    }
    runner.plan().convolve(runner.call(), runner.context());
    const Result result = runner.result();
    expect_convolved(result, streams);
    for (const char* name : kStreams) expected.erase(name);
    expect_same_bits(result.outputs, expected);
  }
}

// A late node that is near the root reads the history, however far from the start it lies.
KERNEL_TEST(the_convolution_alone_on_a_large_shallow_tree) {
  Recipe recipe = kernel.small_recipe({40}, {{"conv_width", "4"}});
  recipe.tree = Tree::kChain;
  if (!kernel.serves(recipe)) throw Declined("the tree is too large for it");
  Case c = generate(recipe);
  c.inputs["parent_ids"].set_index(35, -1);
  c.inputs["parent_ids"].set_index(38, 0);
  Runner runner = kernel.bind(c, guarded());
  add_convolved_outputs(c, runner);
  runner.plan().convolve(runner.call(), runner.context());
  expect_convolved(runner.result(), convolved(c));
}

KERNEL_TEST(the_norm_alone) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(8, 2); ++round) {
    Recipe recipe = kernel.small_recipe({7, 7}, {{"gated_norm", "true"}, {"norm_eps", "0.01"}});
    recipe.options["norm_activation"] = round % 2 == 0 ? "silu" : "sigmoid";
    recipe.dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
    Recipe resized = recipe;
    resized.value_dim = random.pick({1, 128, 192, 511});
    Case c = generate(kernel.serves(resized) ? resized : recipe);
    if (round % 4 == 1)
      c.inputs["norm_weight"] = c["v"].rows(0, 1).reshaped({2, c.sizes().value_dim});

    Placement placement = kernel.hostile();
    placement.output_dtype = random.pick({GDN_F32, GDN_F16});
    placement.grouped_heads = false;
    if (placement.projection == Projection::kInterleaved) placement.projection = Projection::kFused;
    const Note note(describe(c, placement));
    const Runner runner = kernel.bind(c, placement, 1 + round % 3);
    const Tensor state = runner.result()["final_state"];
    runner.plan().normalize(runner.call(), runner.context());
    const Result result = runner.result();
    expect(worst_head_error(result["o"], normalized(c, c["v"])) < 1e-5, "o is wrong");
    expect_same_bits(result["final_state"], state, "final_state");
  }
}

}  // namespace
}  // namespace tests
