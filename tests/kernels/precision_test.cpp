// The promises about bits: which things may not change a result.
#include <cmath>
#include <cstring>

#include "random_calls.hpp"

namespace tests {
namespace {

// Calls `test` with the recurrence for each gate kind and with a whole layer, in each precision
// that the kernel serves. A slow kernel gets each of the three in one precision.
void for_each_plan(const Kernel& kernel, const Recipe& base,
                   const std::function<void(Recipe&)>& test) {
  Random random = kernel.random();
  for (size_t variant = 0; variant < 3; ++variant) {
    Recipe recipe = base;
    recipe.options = variant == 2 ? models()[0].layer_recipe().options : random_options(random);
    recipe.per_channel_gate = variant == 1;
    const std::vector<std::string> precisions = kernel.precisions(recipe);
    for (size_t i = 0; i < precisions.size(); ++i) {
      if (kernel.is_slow() && i != variant % precisions.size()) continue;
      recipe.options["precision"] = precisions[i];
      const Note note(precisions[i] + ", variant " + std::to_string(variant));
      Recipe copy = recipe;
      test(copy);
    }
  }
}

KERNEL_TEST(same_bits_wherever_the_tensors_lie) {
  for_each_plan(kernel, kernel.small_recipe({19, 19}), [&](Recipe& recipe) {
    const Case c = generate(recipe);
    const Result dense = kernel.run(c, {});
    for (int i = 0; i < kernel.scaled(4, 1); ++i)
      expect_same_bits(kernel.run(c).outputs, dense.outputs);
  });
}

KERNEL_TEST(same_bits_in_any_batch) {
  const Indices lengths = {1, kernel.scaled(70, 35), 0, 3, 1, kernel.scaled(13, 1)};
  for_each_plan(kernel, kernel.small_recipe(lengths), [&](Recipe& recipe) {
    const Case c = generate(recipe);
    const Result batch = kernel.run(c, kernel.hostile(), 2);
    for (int64_t n = 0; n < std::ssize(lengths); ++n) {
      for (const auto& [name, alone] : kernel.run(chain_of(c, n, iota(0, lengths[n]))).outputs) {
        expect_same_bits(
            name == "o" ? batch[name].rows(c.offsets()[n], lengths[n]) : batch[name].rows(n, 1),
            alone, name);
      }
    }
  });
}

// Rows first .. first + count of one head of an output.
Tensor head_of(const Tensor& output, int64_t head, int64_t first, int64_t count) {
  const int64_t heads = output.shape()[1];
  Indices rows = iota(first, count);
  for (int64_t& row : rows) row = row * heads + head;
  return output.reshaped({output.shape()[0] * heads, output.row_size() / heads}).rows(rows);
}

// Sets a head's part of rows first .. first + count.
void spoil(Tensor& tensor, int64_t head, int64_t first, int64_t count, float value) {
  const int64_t width = tensor.row_size() / tensor.shape()[1];
  for (int64_t row = first; row < first + count; ++row) {
    for (int64_t i = 0; i < width; ++i)
      tensor.set(row * tensor.row_size() + head * width + i, value);
  }
}

KERNEL_TEST(nan_stays_in_its_sequence_and_head) {
  const Indices lengths = {3, kernel.scaled(45, 35), 1};
  Recipe base = kernel.small_recipe(lengths);
  base.key_heads = 2;
  base.value_heads = 4;
  Random random = kernel.random();
  for_each_plan(kernel, base, [&](Recipe& recipe) {
    recipe.options["head_map"] = "tiled";
    const Case c = generate(recipe);
    const Result clean = kernel.run(c);
    const Indices offsets = c.offsets();
    const std::vector<std::string> inputs = {"q", "k", "v", "g", "beta", "initial_state"};
    for (const int64_t which : random.permutation(std::ssize(inputs))) {
      const std::string& input = inputs[which];
      const Note note("NaN in " + input);
      const int64_t victim = random.between(0, 2);
      const int64_t head = random.between(0, c[input].shape()[1] - 1);
      Case spoilt = c;
      spoil(spoilt.inputs[input], head, is_per_token(input) ? offsets[victim] : victim,
            is_per_token(input) ? lengths[victim] : 1, kNan);
      const Result result = kernel.run(spoilt);
      for (int64_t n = 0; n < 3; ++n) {
        for (int64_t h = 0; h < 4; ++h) {
          const Tensor o = head_of(result["o"], h, offsets[n], lengths[n]);
          if (n == victim && h % c[input].shape()[1] == head) {
            expect(std::isnan(o.at(o.size() - 1)), "the NaN has vanished");
            continue;
          }
          expect_same_bits(o, head_of(clean["o"], h, offsets[n], lengths[n]), "o");
          expect_same_bits(head_of(result["final_state"], h, n, 1),
                           head_of(clean["final_state"], h, n, 1), "final_state");
        }
      }
      if (kernel.is_slow()) break;
    }
  });
}

KERNEL_TEST(later_tokens_change_no_earlier_bit) {
  const int64_t length = kernel.scaled(75, 37);
  Random random = kernel.random();
  for_each_plan(kernel, kernel.small_recipe({length}), [&](Recipe& recipe) {
    if (recipe.options["precision"] == "fast" && kernel.device() != GDN_DEVICE_CPU) return;
    const Case c = generate(recipe);
    const Tensor o = kernel.run(c)["o"];
    ++recipe.seed;
    const Case other = generate(recipe);
    for (int i = 0; i < kernel.scaled(5, 1); ++i) {
      const int64_t kept = random.between(1, length - 1);
      Case changed = c;
      for (auto& [name, tensor] : changed.inputs) {
        if (!is_per_token(name)) continue;
        Tensor later = other[name].rows(kept, length - kept);
        // Much larger values and much stronger decay would show any rescaling by a chunk's
        // extremes.
        const float factor = name == "v" || name == "g" ? 30 : 1;
        for (int64_t j = 0; j < later.size(); ++j) later.set(j, factor * later.at(j));
        tensor = tensor.rows(0, kept);
        tensor.append(later);
      }
      expect_same_bits(kernel.run(changed)["o"].rows(0, kept), o.rows(0, kept), "o");
    }
  });
}

KERNEL_TEST(reproducible_however_the_tokens_are_cut) {
  Random random = kernel.random();
  for (int round = 0; round < kernel.scaled(12, 3); ++round) {
    const int64_t length = kernel.scaled(45, 20);
    Recipe recipe = kernel.small_recipe({length}, random_options(random));
    if (round % 3 == 2) recipe.options = models()[round % models().size()].layer_recipe().options;
    if (round % 4 == 1) recipe.key_dim = recipe.value_dim = kernel.scaled(128, 32);
    recipe.options["precision"] = "reproducible";
    recipe.per_channel_gate = round % 2 == 1;
    recipe.dtype = random.pick({GDN_F32, GDN_BF16});
    recipe.seed = random.bits();
    const Case c = generate(recipe);
    const Result whole = kernel.run(c);
    const int64_t cut = random.between(2, length - 4);
    for (const Indices& pieces : {Indices(length, 1), Indices{cut, 0, 1, 2, length - cut - 3}}) {
      const Note note("pieces " + to_string(pieces));
      expect_same_bits(run_in_pieces(kernel, c, pieces, kernel.hostile()).outputs, whole.outputs);
    }
  }
}

KERNEL_TEST(prefill_then_decode_stays_within_bounds) {
  const int64_t prompt = kernel.scaled(67, 20);
  for_each_plan(kernel, kernel.small_recipe({prompt + 4}), [&](Recipe& recipe) {
    const Case c = generate(recipe);
    expect_within_bounds(c, run_in_pieces(kernel, c, {prompt, 1, 1, 2}, kernel.hostile()),
                         reference(c));
  });
}

KERNEL_TEST(a_head_that_never_decays_keeps_its_allowance) {
  Recipe recipe = kernel.small_recipe({kernel.scaled(3000, 150)});
  recipe.value_heads = 1;
  Case c = generate(recipe);
  c.inputs["beta"] = Tensor::filled(c["beta"].shape(), 0.01F);
  for (const float g : {0.F, -1e-7F, -3e-4F}) {
    c.inputs["g"] = Tensor::filled(c["g"].shape(), g);
    kernel.check(c);
  }
}

// A CPU decodes such slots where they lie. One token has a NaN that careless rounding would turn
// into a zero.
CPU_KERNEL_TEST(a_decode_on_16_bit_slots_rounds_the_fp32_result) {
  if (kernel.name() == "reference") throw Declined("it rounds from fp64");
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    for (const char* layout : {"kv", "vk"}) {
      for (const Shape& dims : {Shape{32, 224}, Shape{224, 32}}) {
        Recipe recipe{.key_dim = dims[0], .value_dim = dims[1], .lengths = {1, 1, 1, 1}};
        recipe.options = {{"state_layout", layout}};
        recipe.per_channel_gate = dims[0] == 32;
        Case c = generate(recipe);
        int64_t token = 0;
        for (const char* input : {"k", "v", "g"}) {
          Tensor& tensor = c.inputs[input];
          std::memset(tensor.data() + ++token * tensor.row_size() * 4, 0xff, 4);
        }
        c.inputs["initial_state"] = c["initial_state"].as(dtype).as(GDN_F32);
        Placement placement = guarded();
        placement.pool = true;
        placement.slots = shuffled_slots;
        const Result wide = kernel.run(c, placement);
        c.convert("initial_state", dtype);
        const Result narrow = kernel.run(c, placement, 3);
        expect_same_bits(narrow["o"].rows(0, 1), wide["o"].rows(0, 1), "o");
        const Tensor expected = wide["final_state"].as(dtype);
        int64_t wrong = 0;
        for (int64_t i = 0; i < expected.size(); ++i) {
          const float x = narrow["final_state"].at(i);
          wrong += x == expected.at(i) || (std::isnan(x) && std::isnan(expected.at(i))) ? 0 : 1;
        }
        expect(wrong == 0, std::to_string(wrong) + " wrong in " + describe(c, placement));
      }
    }
  }
}

}  // namespace
}  // namespace tests
