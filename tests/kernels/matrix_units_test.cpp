// What is particular to the CPU's matrix units: their rounding, and the state of AMX's tiles.
#include <cstring>

#include "cpu/matrix/amx_model.hpp"
#include "kernel.hpp"

namespace tests {
namespace {

using gdn::cpu::ModelTiles;
using gdn::cpu::TileConfig;

// The contract's bound would let operands through that are cut off and not rounded.
CPU_KERNEL_TEST(bf16_operands_are_rounded_without_bias) {
  if (!kernel.is_only_fast()) throw Declined("it has no bf16 products");
  for (const bool per_channel : {false, true}) {
    Recipe recipe{.key_dim = 96, .value_dim = 80, .lengths = {70}};
    recipe.per_channel_gate = per_channel;
    const Case c = generate(recipe);
    for (const Verdict& v : judge(c, kernel.run(c), reference(c))) {
      expect(v.error > 1e-3 && v.error < 4e-3, v.output + ": error " + std::to_string(v.error));
    }
  }
}

// This key is longer in bf16, enough to grow the state by 0.6% a token.
CPU_KERNEL_TEST(a_repeated_key_with_a_beta_of_two_stays_bounded) {
  constexpr int64_t kTokens = 1000;
  for (const bool per_channel : {false, true}) {
    Recipe recipe{
        .key_heads = 1, .value_heads = 1, .key_dim = 2, .value_dim = 1, .lengths = {kTokens}};
    recipe.per_channel_gate = per_channel;
    Case c = generate(recipe);
    for (int64_t i = 0; i < 2 * kTokens; ++i) c.inputs["k"].set(i, i % 2 == 0 ? 0.6F : 0.8F);
    for (const auto& [name, value] :
         {std::pair{"beta", 2.F}, {"g", 0.F}, {"v", 0.F}, {"initial_state", 1.F}}) {
      c.inputs[name] = Tensor::filled(c[name].shape(), value);
    }
    expect_values(kernel.run(c)["final_state"].floats(), {1, 1}, 0.05);
  }
}

// Tile 0 has 2 rows of 3 words, tile 1 has 2 of 4, and tile 2 has 4 of 3.
constexpr TileConfig kSmallTiles = {1, 0, {}, {12, 16, 12}, {2, 2, 4}};

#if defined(__x86_64__)
CPU_KERNEL_TEST(a_threads_tiles_are_left_as_they_were_set_up) {
  if (!kernel.name().starts_with("amx")) throw Declined("it has no tiles");
  const bool model = kernel.name().starts_with("amx-model");
  const Case c = generate(kernel.small_recipe({20}));
  for (const TileConfig& before : {kSmallTiles, TileConfig{}}) {
    TileConfig after;
    if (model) ModelTiles::load_config(before);
    if (!model) asm volatile("ldtilecfg %0" ::"m"(before));
    kernel.check(c);
    if (model) ModelTiles::store_config(after);
    if (!model) asm volatile("sttilecfg %0" : "=m"(after));
    expect(std::memcmp(&before, &after, sizeof after) == 0, "the configuration has changed");
  }
}

CPU_KERNEL_TEST(the_amx_model_agrees_with_the_hardware) {
  if (kernel.name() != "amx-chunked") throw Declined("it is not the hardware");
  const Case c = generate({.lengths = {30}, .options = {{"precision", "fast"}}});
  Settings model;
  model.kernel = "amx-model-chunked";
  expect_same_bits(kernel.run(c).outputs, compute(c, model).outputs);
}
#endif

PLAIN_TEST(amx_model, refuses_the_configurations_that_a_cpu_does) {
  const auto refused = [](void (*spoil)(TileConfig&), const char* words, Where where = Where()) {
    TileConfig config = kSmallTiles;
    spoil(config);
    expect_error([&] { ModelTiles::load_config(config); }, words, where);
  };
  refused([](TileConfig& c) { c.palette = 2; }, "palette");
  refused([](TileConfig& c) { c.reserved[13] = 1; }, "reserved");
  refused([](TileConfig& c) { c.rows[8] = 1; }, "more than 8");
  refused([](TileConfig& c) { c.rows[0] = 17; }, "too large");
  refused([](TileConfig& c) { c.row_bytes[0] = 68; }, "too large");
  refused([](TileConfig& c) { c.rows[3] = 1; }, "only rows");
}

PLAIN_TEST(amx_model, refuses_the_instructions_that_a_cpu_does) {
  float memory[16] = {};
  ModelTiles::release();
  expect_error([] { ModelTiles::zero(0); }, "not configured");
  TileConfig config = kSmallTiles;
  config.rows[4] = config.row_bytes[4] = config.start_row = 2;
  ModelTiles::load_config(config);
  expect_error([&] { ModelTiles::load(3, memory, 4); }, "not in use");
  expect_error([&] { ModelTiles::load(4, memory, 4); }, "whole words");
  expect_error([&] { ModelTiles::store(0, memory, 4); }, "start_row");
  expect_error([] { ModelTiles::multiply_add(0, 1, 1); }, "twice");
  expect_error([] { ModelTiles::multiply_add(0, 2, 1); }, "shapes");
  ModelTiles::multiply_add(0, 1, 2);
  ModelTiles::release();
}

}  // namespace
}  // namespace tests
