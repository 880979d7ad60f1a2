// Compact pools: every operation, the whole cycle of the log, and what int16 has to survive.
#include <algorithm>
#include <cmath>

#include "compact_calls.hpp"
#include "random_calls.hpp"

namespace tests {
namespace {

constexpr double kInt16Bound = 1e-3;

double bound_of(const Kernel& kernel, CompactFormat format) {
  if (kernel.is_only_fast()) return base_bound(kernel.device(), GDN_PRECISION_FAST);
  return format.storage == GDN_STORAGE_INT16 ? kInt16Bound
                                             : base_bound(kernel.device(), GDN_PRECISION_PRECISE);
}

void expect_close(const Tensor& found, const Tensor& expected, double bound,
                  const std::string& what, Where where = Where()) {
  const double error = worst_head_error(found, expected);
  expect(error <= bound, what + ": error " + std::to_string(error), where);
}

// A GPU's chunked kernel takes short sequences only when it is forced to, and keeps no log.
bool defers(const Kernel& kernel) {
  return kernel.device() == GDN_DEVICE_CPU || !kernel.name().ends_with("chunked");
}

// Appending leaves the words of the base, which are most of a slot.
bool was_rewritten(const Tensor& before, const Tensor& after) {
  int64_t changed = 0;
  for (int64_t i = 0; i < before.size(); ++i) changed += before.index(i) != after.index(i) ? 1 : 0;
  return changed > before.size() / 5;
}

void fill(Case& c, const char* input, float value) {
  c.inputs[input] = Tensor::filled(c[input].shape(), value);
}

void multiply(Tensor& tensor, float factor, int64_t first = 0, int64_t step = 1) {
  for (int64_t i = first; i < tensor.size(); i += step) tensor.set(i, tensor.at(i) * factor);
}

void expect_refused_commit(const Runner& runner, Where where = Where()) {
  const auto commit = [&] {
    runner.plan().commit(runner.call(), runner.context());
    runner.finish();
  };
  expect_error(commit, "journal", where);
}

Placement in_place() {
  Placement placement = guarded(dense_strides);
  placement.pool = true;
  return placement;
}

KERNEL_TEST(random_calls_on_compact_pools) {
  Random random = kernel.random();
  const auto any_format = [&] {
    return CompactFormat{random.pick({GDN_STORAGE_INT16, GDN_STORAGE_FLOAT32}),
                         random.pick<int>({0, 1, 8, 8, GDN_MAX_DEFERRED})};
  };
  const auto maybe = [&] { return random.one_in(4) ? std::nullopt : std::optional(any_format()); };
  for (int done = 0; done < kernel.scaled(100, 10);) {
    const Features features = {random.one_in(2), random.one_in(2), random.one_in(3)};
    const std::optional<Case> c = random_case(kernel, features, random.pick({4, 14, 80}), random);
    if (!c || c->config().precision == GDN_PRECISION_REPRODUCIBLE) continue;
    ++done;
    Placement placement = hostile_placement(random.bits());
    placement.pool = placement.pool || random.one_in(2);
    const CompactBuffers formats = {placement.pool ? any_format() : maybe(), maybe(), maybe()};
    const int64_t logged = formats.in ? random.between(0, formats.in->deferred) : 0;
    check_compact(kernel, *c, placement, formats, logged, random.pick({1, 2, 3}));
  }
}

void check_cycles(const Kernel& kernel, Recipe recipe, CompactFormat format) {
  const int64_t cycle = format.deferred + 1;
  const int64_t steps = cycle * kernel.scaled(2, 1) + 2;
  recipe.lengths = {steps};
  const Case c = generate(recipe);
  Case each_state = c;
  each_state.inputs["snapshot_at"] = Tensor::of_indices(iota(0, steps));
  const Tensors expected = reference(each_state);
  const Note note(describe(format) + ", " + describe(c, {}));

  Decoder decoder(kernel, c, format);
  for (int64_t t = 0; t < steps; ++t) {
    const Tensor before = decoder.pool().words({0});
    decoder.run(t, 1);
    const std::string step = " at step " + std::to_string(t);
    expect_close(decoder.pool().read({0}), expected.at("snapshots").rows(t, 1),
                 bound_of(kernel, format), "the state" + step);
    const bool full = t % cycle == cycle - 1 || !defers(kernel);
    expect(was_rewritten(before, decoder.pool().words({0})) == full,
           (full ? "no rewrite" : "a rewrite") + step);
  }
  expect_close(decoder.outputs(), expected.at("o"), bound_of(kernel, format), "o");
}

KERNEL_TEST(every_position_in_the_cycle_of_the_log) {
  Random random = kernel.random();
  for (const gdn_storage storage : {GDN_STORAGE_INT16, GDN_STORAGE_FLOAT32}) {
    for (const bool per_channel_gate : {false, true}) {
      Recipe recipe{.options = random_options(random), .per_channel_gate = per_channel_gate};
      if (defers(kernel) || !kernel.is_slow()) check_cycles(kernel, recipe, {storage, 8});
      recipe.key_dim = 70;
      recipe.value_dim = 45;
      check_cycles(kernel, recipe, {storage, per_channel_gate ? 1 : 0});
      if (!kernel.is_slow()) check_cycles(kernel, recipe, {storage, GDN_MAX_DEFERRED});
    }
  }
}

KERNEL_TEST(a_commit_appends_while_the_log_has_room) {
  if (!defers(kernel)) throw Declined("it leaves commits to the recurrent kernel");
  for (const bool per_channel_gate : {false, true}) {
    const CompactFormat format = {per_channel_gate ? GDN_STORAGE_FLOAT32 : GDN_STORAGE_INT16, 16};
    for (const auto& [logged, accepted] : {std::pair{0, 3}, {13, 3}, {14, 3}, {1, 15}, {2, 15}}) {
      Recipe recipe{.value_dim = kernel.scaled(128, 96), .lengths = {accepted + 1}};
      recipe.per_channel_gate = per_channel_gate;
      recipe.last_accepted = {accepted - 1};
      Case c = generate(recipe);
      check_compact(kernel, c, in_place(), {format, {}, {}}, logged);

      const AgedSlots aged(c, format, logged);
      const CompactRunner call(kernel, c, in_place(), {format, {}, {}}, aged.words);
      const Runner& runner = call.runner();
      runner.launch();
      const int64_t base = (recipe.key_dim * recipe.value_dim) / (per_channel_gate ? 1 : 2);
      const auto base_of = [&](const Tensor& words) {
        return words.reshaped({words.size()}).rows(0, base);
      };
      expect(was_rewritten(base_of(aged.words), base_of(call.final_words())) ==
                 (logged + accepted > 16),
             std::to_string(accepted) + " tokens after " + std::to_string(logged));
      expect_refused_commit(runner);
    }
  }
}

// Where a bf16 pool is 5% off.
KERNEL_TEST(int16_does_not_drift_at_slow_decay_with_weak_writes) {
  const int64_t steps = kernel.scaled(20'000, 150);
  const int64_t size = kernel.scaled(32, 16);
  Case c = generate({.key_dim = size, .value_dim = size, .lengths = {steps}});
  fill(c, "g", -1e-3F);
  multiply(c.inputs["beta"], 0.1F);
  const Tensors expected = reference(c);
  for (const int deferred : {0, 8}) {
    Decoder decoder(kernel, c, {GDN_STORAGE_INT16, deferred});
    decoder.decode(0, steps);
    expect_close(decoder.outputs().rows(steps - 100, 100), expected.at("o").rows(steps - 100, 100),
                 kInt16Bound, "o");
    expect_close(decoder.pool().read({0}), expected.at("final_state"), kInt16Bound, "the state");
  }
}

// Each step then changes most of the state by less than half a unit.
KERNEL_TEST(int16_does_not_stall_on_a_repeated_token) {
  const int64_t steps = kernel.scaled(6000, 100);
  Case c = generate({.key_dim = 64, .value_dim = 16, .lengths = {steps}});
  for (const char* input : {"k", "v"}) c.inputs[input] = c[input].rows(Indices(steps, 0));
  multiply(c.inputs["initial_state"], 0.02F);
  fill(c, "g", -1e-3F);
  fill(c, "beta", 0.005F);
  Decoder decoder(kernel, c, {GDN_STORAGE_INT16, 4});
  decoder.decode(0, steps);
  expect_close(decoder.pool().read({0}), reference(c).at("final_state"), kInt16Bound, "the state");
}

// The two slots differ in the latest entry of their logs alone.
KERNEL_TEST(a_commit_notices_that_a_compact_slot_was_replaced) {
  Recipe recipe = kernel.small_recipe({2});
  recipe.last_accepted = {1};
  const Case c = generate(recipe);
  const auto after = [&](float factor) {
    Case earlier = chain_of(c, 0, {0, 1});
    multiply(earlier.inputs["v"], factor, c["v"].row_size());
    Decoder decoder(kernel, earlier, kInt16);
    decoder.decode(0, 2);
    return decoder.pool().words({0});
  };
  CompactRunner call(kernel, c, in_place(), {kInt16, {}, {}}, after(1));
  const Runner& runner = call.runner();
  runner.plan().verify(runner.call(), runner.context());
  call.replace_incoming(after(2));
  expect_refused_commit(runner);
}

KERNEL_TEST(int16_holds_values_of_any_scale) {
  for (const float scale : {1e-28F, 1e-20F, 1e20F, 1e36F}) {
    const Note note("values of 1e" + std::to_string(std::lround(std::log10(scale))));
    Case c = generate(kernel.small_recipe({7}));
    for (const char* input : {"v", "initial_state"}) multiply(c.inputs[input], scale);
    Decoder decoder(kernel, c, {GDN_STORAGE_INT16, 2});
    decoder.decode(0, 7);
    expect_close(decoder.outputs(), reference(c).at("o"), kInt16Bound, "o");
  }
}

KERNEL_TEST(a_large_column_costs_its_neighbours_nothing) {
  Case c = generate(kernel.small_recipe({12}));
  const int64_t columns = c.sizes().value_dim;
  for (const char* input : {"v", "initial_state"}) multiply(c.inputs[input], 1e6F, 5, columns);
  Decoder decoder(kernel, c, {GDN_STORAGE_INT16, 3});
  decoder.decode(0, 12);
  const auto by_column = [&](const Tensor& o) { return o.reshaped({o.size() / columns, columns}); };
  expect_close(by_column(decoder.outputs()), by_column(reference(c).at("o")), kInt16Bound, "o");
}

// What the slot held is 1e20 times what follows, so any trace of it would show.
KERNEL_TEST(a_reset_clears_the_base_and_the_log) {
  for (const CompactFormat format :
       {CompactFormat{GDN_STORAGE_INT16, 2}, {GDN_STORAGE_FLOAT32, 2}}) {
    for (int64_t reset = 0; reset <= format.deferred; ++reset) {
      Recipe recipe = kernel.small_recipe({reset + 5});
      recipe.per_channel_gate = reset == 1;
      Case c = generate(recipe);
      multiply(c.inputs["initial_state"], 1e20F);
      const int64_t gates = c["g"].row_size();
      for (int64_t i = 0; i < gates; ++i) c.inputs["g"].set(reset * gates + i, -INFINITY);
      Decoder decoder(kernel, c, format);
      decoder.decode(0, reset + 5);
      expect_close(decoder.outputs().rows(reset, 5), reference(c).at("o").rows(reset, 5),
                   bound_of(kernel, format), describe(format));
    }
  }
}

KERNEL_TEST(a_non_finite_head_of_a_compact_slot_stays_so_and_stays_alone) {
  constexpr int64_t kSteps = 8;
  const Case clean = generate(kernel.small_recipe({kSteps}));
  const int64_t columns = clean.sizes().value_dim;
  Random random = kernel.random();
  for (const CompactFormat format :
       {CompactFormat{GDN_STORAGE_INT16, 2}, {GDN_STORAGE_FLOAT32, 2}}) {
    const auto outputs = [&](const Case& c) {
      Decoder decoder(kernel, c, format);
      decoder.decode(0, kSteps);
      return decoder.outputs().reshaped({kSteps * 2, columns});
    };
    const Tensor expected = outputs(clean);
    for (const float poison : {kNan, INFINITY}) {
      const char* input = random.pick({"v", "v", "g", "beta"});
      const int64_t origin = random.between(0, 2);
      const Note note(describe(format) + ", " + input + " of token " + std::to_string(origin));
      Case c = clean;
      c.inputs[input].set(origin * c[input].row_size(), poison);
      const Tensor found = outputs(c);
      for (int64_t row = 0; row < 2 * kSteps; ++row) {
        if (row % 2 == 0 && row >= 2 * origin) {
          expect(!std::isfinite(found.at(row * columns)), "finite at " + std::to_string(row / 2));
        } else {
          expect_same_bits(found.rows(row, 1), expected.rows(row, 1), "o");
        }
      }
    }
  }
}

KERNEL_TEST(a_slot_is_its_bytes) {
  const Case c = generate(kernel.small_recipe({9}));
  for (const CompactFormat format :
       {CompactFormat{GDN_STORAGE_INT16, 4}, {GDN_STORAGE_FLOAT32, 4}}) {
    Decoder original(kernel, c, format);
    Decoder copy(kernel, c, format);
    original.decode(0, 3);
    copy.pool().set_words({0}, original.pool().words({0}));
    original.decode(3, 9);
    copy.decode(3, 9);
    expect_same_bits(copy.outputs().rows(3, 6), original.outputs().rows(3, 6), "o of the copy");

    copy.pool().set_words({0}, Tensor(GDN_I32, copy.pool().words({0}).shape()));
    expect_values(copy.pool().read({0}).floats(), std::vector<float>(c["initial_state"].size()), 0);
  }
}

KERNEL_TEST(sequences_fork_from_one_compact_slot) {
  for (const int64_t length : {1, 14}) {
    Case c = generate(kernel.small_recipe({length, length, length}));
    const AgedSlots aged(c, kInt16, 5);
    c.inputs["initial_state"] = aged.states.rows({0, 0, 0});
    Decoder decoder(kernel, c, kInt16);
    decoder.pool().set_words({0}, aged.words.rows(0, 1));
    gdnkit::Call& call = decoder.runner().call();
    call.read_slots = decoder.runner().add_input("read_slots", Tensor::of_indices({0, 0, 0}));
    call.write_slots = decoder.runner().add_input("write_slots", Tensor::of_indices({2, -1, 1}));
    decoder.run(0, length);
    const Tensors expected = reference(c);
    expect_close(decoder.outputs(), expected.at("o"), bound_of(kernel, kFloat32), "o");
    expect_close(decoder.pool().read({2, 1}), expected.at("final_state").rows({0, 2}),
                 bound_of(kernel, kInt16), "the forks");
    expect_same_bits(decoder.pool().words({0}), aged.words.rows(0, 1), "the shared slot");
  }
}

// The pool ends at a guard page, and the runner checks the bytes around the slots that are written.
KERNEL_TEST(no_access_leaves_a_slot_of_random_bytes) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(24, 6); ++round) {
    Recipe recipe = kernel.small_recipe({random.pick({1, 1, 3, 14})});
    if (round % 3 == 0) recipe.key_dim = recipe.value_dim = 128;
    recipe.value_heads = round % 3 == 0 ? 1 : 2;
    recipe.per_channel_gate = random.one_in(2);
    if (random.one_in(2)) recipe.last_accepted = {recipe.lengths[0] - 1};
    if (random.one_in(3)) recipe.snapshot_at = {0};
    const Case c = generate(recipe);
    const CompactFormat format = {random.pick({GDN_STORAGE_INT16, GDN_STORAGE_FLOAT32}),
                                  random.pick<int>({0, 3, GDN_MAX_DEFERRED})};
    Tensor words = AgedSlots(c, format, 0).words;
    // Small bytes make counts that differ and are in range.
    const uint64_t mask = random.pick<uint64_t>({0xffffffff, 0x07070707, 0x1f1f1f1f});
    for (int64_t i = 0; i < words.size(); ++i) {
      words.set_index(i, static_cast<int32_t>(random.bits() & mask));
    }
    const CompactRunner call(kernel, c, in_place(), {format, {}, format}, words);
    call.runner().launch();
    expect(call.result()["final_state"].shape() == c["initial_state"].shape(), "it cannot be read");
  }
}

// On a GPU the decode alone takes the fused kernel, and beside a prefill the recurrent one.
KERNEL_TEST(a_compact_slot_gets_the_same_bits_in_any_batch_and_on_any_threads) {
  Random random = kernel.random();
  for (const int64_t logged : {3, 8}) {
    Recipe recipe{.value_heads = kernel.scaled(2, 1), .lengths = {1, 14, 0, 2}};
    recipe.options = random_options(random);
    recipe.per_channel_gate = random.one_in(2);
    recipe.snapshot_at = {5, 15};
    const Case batch = generate(recipe);
    const CompactFormat format = random.pick({kInt16, kInt16, kFloat32});
    const Tensor words = AgedSlots(batch, format, logged).words;
    const CompactRunner together(kernel, batch, in_place(), {format, {}, format}, words, 3);
    together.runner().launch();
    const Result all = together.result();
    for (const int64_t n : {0, 1, 3}) {
      const Case own = chain_of(batch, n, iota(0, recipe.lengths[n]));
      const CompactRunner alone(kernel, own, in_place(), {format, {}, {}}, words.rows(n, 1));
      alone.runner().launch();
      const Result one = alone.result();
      expect_same_bits(one["o"], all["o"].rows(batch.offsets()[n], recipe.lengths[n]), "o");
      expect_same_bits(one["final_state"], all["final_state"].rows(n, 1), "final_state");
    }
  }
}

KERNEL_TEST(one_call_converts_states_of_any_type_and_layout) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(24, 4); ++round) {
    Recipe recipe = kernel.small_recipe({0, 0, 0}, {{"state_layout", random.pick({"kv", "vk"})}});
    recipe.per_channel_gate = random.one_in(2);
    Case c = generate(recipe);
    Placement placement = hostile_placement(random.bits());
    placement.pool = false;
    placement.state_dtype = random.pick({GDN_F32, GDN_BF16, GDN_F16});
    c.convert("initial_state", random.pick({GDN_F32, GDN_BF16, GDN_F16}));
    CompactBuffers formats;
    if (round % 2 == 0) formats.in = random.pick({kInt16, kFloat32});
    if (round % 4 < 2) formats.out = random.pick({kInt16, kFloat32});
    Tensor words;
    if (formats.in) {
      const AgedSlots aged(c, *formats.in, 5);
      words = aged.words;
      c.inputs["initial_state"] = aged.states;
    }
    const Note note(describe(c, placement));
    const CompactRunner call(kernel, c, placement, formats, words);
    const Runner& runner = call.runner();
    runner.call().q = {};
    runner.plan().copy_states(runner.call(), runner.context());
    expect_close(call.result()["final_state"], c["initial_state"], 1e-4, "the copy");
  }
}

}  // namespace
}  // namespace tests
