// Kinds of fault that have been reported against other implementations, with answers worked by
// hand.

#include <cmath>

#include "kernel.hpp"

namespace tests {
namespace {

constexpr int64_t kDim = 128;
constexpr double kClose = 1e-5;

// Rows of `width` numbers, zero but for the first.
Tensor leading(const Shape& shape, int64_t width, const std::vector<float>& firsts) {
  Tensor tensor(GDN_F32, shape);
  for (int64_t i = 0; i * width < tensor.size(); ++i)
    tensor.set(i * width, firsts[i % firsts.size()]);
  return tensor;
}

// The first number of each row.
std::vector<float> firsts(const Tensor& tensor) {
  std::vector<float> values(tensor.shape()[0]);
  for (int64_t row = 0; row < std::ssize(values); ++row)
    values[row] = tensor.at(row * tensor.row_size());
  return values;
}

// Heads of 128 at scale 1 without decay, in which q and k are the first unit vector, so that only
// the first numbers of v, o and the state matter.
Case unit_case(const std::vector<float>& v, float beta, float state, int64_t heads = 1) {
  const int64_t tokens = std::ssize(v);
  Case c;
  c.options["scale"] = "1";
  c.inputs["q"] = c.inputs["k"] = leading({tokens, heads, kDim}, kDim, {1});
  c.inputs["v"] = Tensor(GDN_F32, {tokens, heads, kDim});
  for (int64_t i = 0; i < tokens * heads; ++i) c.inputs["v"].set(i * kDim, v[i / heads]);
  c.inputs["g"] = Tensor(GDN_F32, {tokens, heads});
  c.inputs["beta"] = Tensor::filled({tokens, heads}, beta);
  c.inputs["initial_state"] = leading({1, heads, kDim, kDim}, kDim * kDim, {state});
  return c;
}

// Four taps of 1 on v and no activation. q and k pass through, and the output is the convolved v.
Case summing_case(const std::vector<float>& v) {
  Case c = unit_case(v, 1, 0);
  c.options["conv_activation"] = "none";
  Tensor& weight = c.inputs["conv_weight"] = Tensor(GDN_F32, {3 * kDim, 4});
  for (int64_t i = 0; i < weight.size(); ++i)
    weight.set(i, i % 4 == 3 || i >= 2 * kDim * 4 ? 1 : 0);
  return c;
}

std::vector<float> history_of_v(const Result& result) {
  return result["final_history"].reshaped({3 * kDim, 3}).rows(2 * kDim, 1).floats();
}

// Runs a case in a pool, with slots of the test's choosing.
Runner bind_with_slots(const Kernel& kernel, const Case& c, const char* which,
                       const Indices& slots) {
  Placement pool = guarded();
  pool.pool = true;
  Runner runner = kernel.bind(c, pool);
  gdnkit::Call& call = runner.call();
  call.read_slots = call.write_slots =
      runner.add_input("slots", Tensor::of_indices(iota(0, std::ssize(slots))));
  (std::string(which) == "read_slots" ? call.read_slots : call.write_slots) =
      runner.add_input(which, Tensor::of_indices(slots));
  return runner;
}

KERNEL_TEST(rows_padded_off_the_models_width) {
  Recipe recipe{.key_heads = 2, .value_heads = 2, .lengths = {6}};
  recipe.options = models()[0].layer_recipe().options;
  for (const std::string& precision : kernel.precisions(recipe)) {
    if (precision == "fast" && !kernel.is_only_fast()) continue;
    recipe.options["precision"] = precision;
    const Case c = generate(recipe);
    const Result dense = kernel.run(c, {});
    for (const Indices& pieces : {Indices{6}, Indices{3, 2, 1}, Indices{2, 4}, Indices(6, 1)}) {
      if (kernel.is_slow() && precision == "precise" && pieces.size() != 3) continue;
      Placement padded = guarded(rows_of_512);
      padded.projection = Projection::kFused;
      padded.pool = true;
      const Runner probe = kernel.bind(c, padded);
      expect(probe.call().v.stride[0] == 1024 && probe.call().z.stride[0] == 512,
             "rows are not padded");
      const Result result = run_in_pieces(kernel, c, pieces, padded);
      expect_within_bounds(c, result, reference(c));
      if (precision == "reproducible") expect_same_bits(result.outputs, dense.outputs);
    }
  }
}

KERNEL_TEST(gates_at_a_stride) {
  Case c = unit_case({1, 1}, 0, 0);
  c.options["beta_form"] = "sigmoid";
  Runner runner = kernel.bind(c, guarded(dense_strides));
  for (gdn_view* gate : {&runner.call().beta, &runner.call().g}) {
    *gate = runner.add_input("gates", Tensor::of({2, 2}, {0, 9, 0, -9}));
    gate->shape[1] = 1;
  }
  runner.launch();
  expect_values(firsts(runner.result()["o"]), {0.5, 0.75}, kClose);
}

KERNEL_TEST(the_state_stays_fp32_under_16_bit_inputs) {
  const int64_t calls = kernel.scaled(1000, 10);
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    Case c = unit_case({0}, 0, 1);
    c.inputs["g"].set(0, -0.001F);
    for (const char* name : {"q", "k", "v", "beta"}) c.convert(name, dtype);
    const Runner runner = kernel.bind(c, {.pool = true, .output_dtype = dtype});
    for (int64_t i = 0; i < calls; ++i) runner.launch();
    expect_values(firsts(runner.result()["final_state"]),
                  {std::exp(-0.001F * static_cast<float>(calls))},
                  kClose + 1.2e-7 * static_cast<double>(calls));
  }
}

KERNEL_TEST(a_checkpoint_does_not_pass_through_16_bits) {
  const float state = 1 + 0x1p-10F + 0x1p-20F;
  Case c = unit_case(std::vector<float>(kernel.scaled(100, 66), 1), 0, state);
  for (const char* name : {"q", "k", "v", "g", "beta"}) c.convert(name, GDN_BF16);
  c.inputs["snapshot_at"] = Tensor::of_indices({64, 63});
  for (const char* precision : {"precise", "fast"}) {
    c.options["precision"] = precision;
    const Result result = kernel.run(c);
    expect_values(firsts(result["snapshots"]), {state, state}, 0);
    expect_values(firsts(result["final_state"]), {state}, 0);
  }
}

constexpr size_t kSlotBytes = 32 * kDim * kDim * sizeof(float);

// Only the given slots are mapped, so any other access faults.
Memory sparse_pool(size_t bytes, const Indices& slots, size_t state_bytes) {
  Memory pool = reserve_pages(bytes);
  for (const int64_t s : slots) open_pages(pool.get() + s * kSlotBytes, state_bytes);
  return pool;
}

// The first two slots, where an offset cut to 32 bits lands, hold NaN.
Memory whole_pool(Device& device, size_t bytes) {
  const size_t free = device.free_bytes();
  if (free < bytes + (size_t{1} << 30)) {
    throw Declined("it needs 17 GiB of the GPU's memory, and " + std::to_string(free >> 30) +
                   " are free");
  }
  Memory pool = device.allocate(bytes, Guard::kNone);
  const Tensor poison = Tensor::filled({2, kSlotBytes / sizeof(float)}, kNan);
  device.upload(pool.get(), poison.data(), poison.bytes());
  return pool;
}

// Slots at 2^31 and 2^32 elements.
KERNEL_TEST(offsets_beyond_32_bits) {
  const int64_t heads = kernel.scaled(32, 1);
  const size_t bytes = 8194 * kSlotBytes;
  const Indices slots = {4096, 8192, 8193};
  Tensor state(GDN_F32, {heads, kDim, kDim});
  Device& device = device_for(kernel.device());
  const bool on_card = kernel.device() == GDN_DEVICE_CUDA || kernel.device() == GDN_DEVICE_HIP;
  const Memory pool =
      on_card ? whole_pool(device, bytes) : sparse_pool(bytes, slots, state.bytes());
  for (const int64_t s : slots)
    device.upload(pool.get() + s * kSlotBytes, state.data(), state.bytes());

  Case c = unit_case({3, 3}, 1, 0, heads);
  c.inputs.erase("initial_state");
  c.inputs["cu_seqlens"] = Tensor::of_indices({0, 1, 2});
  Runner runner = kernel.bind(c, {});
  gdnkit::Call& call = runner.call();
  call.state_in = gdnkit::dense_view(pool.get(), bytes, GDN_F32, {8194, heads, kDim, kDim});
  call.state_in.stride[0] = kSlotBytes / sizeof(float);
  call.state_out = call.snapshots = call.state_in;
  call.read_slots = call.write_slots = runner.add_input("slots", Tensor::of_indices({4096, 8192}));
  call.snapshot_at = runner.add_input("snapshot_at", Tensor::of_indices({1}));
  call.snapshot_slots = runner.add_input("snapshot_slots", Tensor::of_indices({8193}));
  runner.resize_workspace();
  runner.launch();
  runner.finish();
  const Tensor expected = leading({heads, kDim, kDim}, kDim * kDim, {3});
  for (const int64_t s : slots) {
    device.download(state.data(), pool.get() + s * kSlotBytes, state.bytes());
    expect_values(state.floats(), expected.floats(), kClose);
  }
}

KERNEL_TEST(a_padding_row_writes_no_slot) {
  Case c = summing_case({3, kNan});
  c.inputs["cu_seqlens"] = Tensor::of_indices({0, 1, 2});
  c.inputs["initial_state"] = leading({2, 1, kDim, kDim}, kDim * kDim, {0, 7});
  c.inputs["initial_history"] = Tensor(GDN_F32, {2, 3 * kDim, 3});
  for (const bool commits : {false, true}) {
    if (commits) c.inputs["last_accepted"] = Tensor::of_indices({0, 0});
    const Runner runner = bind_with_slots(kernel, c, "write_slots", {0, -1});
    runner.launch();
    const Result result = runner.result();
    expect_values(firsts(result["final_state"]), {3, 7}, kClose);
    for (const std::string kind : {"state", "history"}) {
      expect_same_bits(result["final_" + kind].rows(1, 1), c["initial_" + kind].rows(1, 1), kind);
    }
  }
}

KERNEL_TEST(a_reused_slot_does_not_leak) {
  Case c = summing_case({3});
  c.inputs["initial_state"] = Tensor::filled({1, 1, kDim, kDim}, kNan);
  c.inputs["initial_history"] = Tensor::filled({1, 3 * kDim, 3}, kNan);
  for (const bool commits : {false, true}) {
    if (commits) c.inputs["last_accepted"] = Tensor::of_indices({0});
    const Runner runner = bind_with_slots(kernel, c, "read_slots", {-1});
    runner.launch();
    const Result result = runner.result();
    expect_values(firsts(result["o"]), {3}, kClose);
    expect_within_bounds(c, result, reference(summing_case({3})));
  }
}

KERNEL_TEST(a_continuation_remembers) {
  expect_values(firsts(kernel.run(unit_case({0, 0}, 0.5, 8))["o"]), {4, 2}, kClose);
}

KERNEL_TEST(rollback_to_each_draft) {
  for (int64_t accepted = -1; accepted < 3; ++accepted) {
    Case drafts = unit_case({0, 0, 0}, 0.5, 8);
    drafts.inputs["last_accepted"] = Tensor::of_indices({accepted});
    const Result committed = kernel.run(drafts);
    const auto state = static_cast<float>(8 >> (accepted + 1));
    expect_values(firsts(committed["o"]), {4, 2, 1}, kClose);
    expect_values(firsts(committed["final_state"]), {state}, kClose);
    Case decode = unit_case({0}, 0.5, 0);
    continue_from(decode, committed.outputs);
    expect_values(firsts(kernel.run(decode)["final_state"]), {state / 2}, kClose);
  }
}

KERNEL_TEST(history_after_short_calls) {
  const Result result =
      run_in_pieces(kernel, summing_case({1, 2, 3, 4, 5}), {1, 2, 1, 1}, kernel.hostile());
  expect_values(firsts(result["o"]), {1, 3, 6, 10, 14}, kClose);
  expect_values(history_of_v(result), {3, 4, 5}, 0);
}

KERNEL_TEST(history_after_rollback) {
  Case drafts = summing_case({4, 5, 6});
  continue_from(drafts, kernel.run(summing_case({1, 2, 3})).outputs);
  drafts.inputs["last_accepted"] = Tensor::of_indices({0});
  expect_values(history_of_v(kernel.run(drafts)), {2, 3, 4}, 0);
}

KERNEL_TEST(the_output_gate_is_an_option) {
  Case c = unit_case({0}, 1, 0);
  c.inputs["v"] = Tensor::filled({1, 1, kDim}, 1);
  c.inputs["z"] = Tensor(GDN_F32, {1, 1, kDim});
  c.inputs["norm_weight"] = Tensor::filled({kDim}, 1);
  c.options["norm_eps"] = "0.25";
  for (const bool sigmoid : {true, false}) {
    c.options["norm_activation"] = sigmoid ? "sigmoid" : "silu";
    expect_values(kernel.run(c)["o"].floats(),
                  std::vector<float>(kDim, sigmoid ? 0.5F / std::sqrt(1.25F) : 0), kClose);
  }
}

KERNEL_TEST(nothing_is_clamped) {
  Recipe recipe = kernel.small_recipe({20, 1});
  recipe.initial_state = false;
  for (const std::string& precision : kernel.precisions(recipe)) {
    recipe.options["precision"] = precision;
    for (const float factor : {1e8F, 1e-8F}) {
      Case c = generate(recipe);
      c.expected = reference(c);
      for (Tensor* tensor : {&c.inputs["v"], &c.expected["o"], &c.expected["final_state"]}) {
        for (int64_t i = 0; i < tensor->size(); ++i) tensor->set(i, factor * tensor->at(i));
      }
      kernel.check(c);
    }
  }
}

}  // namespace
}  // namespace tests
