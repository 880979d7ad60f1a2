// gdn_backward: its answers, and their bits however the work is shared.
#include <cmath>
#include <thread>

#include "random_calls.hpp"

namespace tests {
namespace {

Recipe with_gradients(Recipe recipe) {
  recipe.gradients = true;
  return recipe;
}

// K = V = 1, scale 1, q = k = v = 1, g = 0, beta = 0.5, no state, and the loss is the sum of o.
Case ones(int64_t tokens, int64_t heads = 1) {
  Case c;
  c.options["scale"] = "1";
  c.inputs["q"] = c.inputs["k"] = Tensor::filled({tokens, 1, 1}, 1);
  c.inputs["v"] = c.inputs["d_o"] = Tensor::filled({tokens, heads, 1}, 1);
  c.inputs["g"] = Tensor::filled({tokens, heads}, 0);
  c.inputs["beta"] = Tensor::filled({tokens, heads}, 0.5F);
  return c;
}

BACKWARD_TEST(random_calls_with_gradients) {
  check_random_calls(kernel, {.gradients = true}, kernel.scaled(60, 8), kernel.random());
}

BACKWARD_TEST(gradients_at_every_length_around_a_border) {
  Recipe recipe = with_gradients(kernel.small_recipe({}, models()[0].recurrence));
  recipe.lengths = kernel.is_slow() ? Indices{96, 0, 109} : Indices{11, 12, 13, 95, 96, 0, 97, 204};
  recipe.padding = 3;
  for (const bool per_channel : {false, true}) {
    recipe.per_channel_gate = per_channel;
    kernel.check(generate(recipe));
  }
}

BACKWARD_TEST(the_gradient_of_beta_does_not_divide_by_it) {
  Case c = ones(1);
  c.inputs["beta"].set(0, 0);
  c.inputs["v"].set(0, 3);
  c.inputs["initial_state"] = Tensor::filled({1, 1, 1, 1}, 1);
  expect_values(kernel.run(c)["d_beta"].floats(), {2}, 0);
}

BACKWARD_TEST(the_gradient_of_a_strong_decay_does_not_cancel) {
  Case c = ones(2);
  c.inputs["g"] = Tensor::filled({2, 1}, -30);
  expect_values(kernel.run(c)["d_g"].floats(), {0, 2.3394e-14F}, 1e-4);
}

BACKWARD_TEST(padding_is_not_read_and_its_gradients_are_zeros) {
  Case c = ones(4);
  for (auto& [name, tensor] : c.inputs) tensor.set(3, kNan);
  c.inputs["cu_seqlens"] = Tensor::of_indices({0, 1, 3});
  const Result result = kernel.run(c);
  expect_values(result["d_v"].floats(), {0.5F, 0.75F, 0.5F, 0}, 0);
  expect_values(result["d_g"].floats(), {0, 0, 0.25F, 0}, 0);
}

BACKWARD_TEST(the_gradients_of_q_and_k_sum_over_their_group) {
  Case c = ones(2, 2);
  c.inputs["v"] = Tensor::of({2, 2, 1}, {1, 2, 3, 4});
  c.inputs["cu_seqlens"] = Tensor::of_indices({0, 1, 2});
  const Result result = kernel.run(c);
  for (const char* name : {"d_q", "d_k"}) expect_values(result[name].floats(), {1.5F, 3.5F}, 0);
  expect_values(result["d_beta"].floats(), {1, 2, 3, 4}, 0);
}

BACKWARD_TEST(infinite_gates_have_finite_gradients) {
  for (const std::string gate : {"log", "softplus", "bounded"}) {
    Recipe recipe = with_gradients(kernel.small_recipe({30}, {{"gate", gate}}));
    recipe.per_channel_gate = gate != "softplus";
    Case c = generate(recipe);
    Tensor& g = c.inputs["g"];
    for (int64_t i = 0; i < g.size(); i += 7) g.set(i, -INFINITY);
    for (int64_t i = 3; gate != "log" && i < g.size(); i += 7) g.set(i, INFINITY);
    const Result result = kernel.run(c);
    expect_within_bounds(c, result, reference(c));
    for (const auto& [name, tensor] : result.outputs) {
      for (const float x : tensor.floats()) expect(std::isfinite(x), name + " is not finite");
    }
  }
}

BACKWARD_TEST(below_its_floor_l2norm_has_a_constant_gradient) {
  Case c = ones(2);
  c.options.insert({{"qk_l2norm", "true"}, {"l2norm_eps", "0"}, {"l2norm_floor", "0.5"}});
  c.inputs["q"] = Tensor::of({2, 1, 1}, {0.25F, 2});
  expect_values(kernel.run(c)["d_q"].floats(), {1, 0}, 0);
}

BACKWARD_TEST(nan_stays_in_its_sequence_and_group) {
  Recipe recipe = with_gradients(kernel.small_recipe({20, 14}));
  recipe.key_heads = 2;
  Case c = generate(recipe);
  const Result clean = kernel.run(c);
  c.inputs["d_o"].set(5 * c["d_o"].row_size(), kNan);  // sequence 0, head 0
  const Result spoilt = kernel.run(c);
  expect(std::isnan(spoilt["d_k"].at(0)), "the NaN was lost");
  for (const char* name : {"d_q", "d_k", "d_v", "d_g", "d_beta"}) {
    const Tensor& found = spoilt[name];
    for (int64_t i = 0; i < found.size(); ++i) {
      const bool reached =
          i / found.row_size() < 20 && 2 * (i % found.row_size()) < found.row_size();
      expect(reached || found.at(i) == clean[name].at(i), std::string(name) + " has changed");
    }
  }
}

BACKWARD_TEST(each_gradient_may_be_asked_for_alone) {
  const Case c = generate(with_gradients(kernel.small_recipe({14}, models()[0].recurrence)));
  const Result all = kernel.run(c);
  for (const auto& [wanted, expected] : all.outputs) {
    if (!is_gradient(wanted)) continue;
    const Runner runner = kernel.bind(c, guarded());
    for (const auto& [name, tensor] : all.outputs) {
      if (is_gradient(name) && name != wanted) *plain_view(runner.call(), name) = {};
    }
    runner.launch();
    expect_same_bits(runner.result()[wanted], expected, wanted);
  }
}

void by_parallel_for(const Runner& runner) {
  runner.context().parallel_for = [](void*, std::int32_t count, gdn_task task, void* data) {
    for (std::int32_t i = count - 1; i >= 0; --i) task(data, i);
  };
  runner.launch();
}

void by_callers_threads(const Runner& runner) {
  std::vector<std::thread> workers;
  for (int share = 0; share < runner.context().threads; ++share) {
    gdnkit::Context context = runner.context();
    context.share = share;
    workers.emplace_back([&runner, context] { runner.plan().backward(runner.call(), context); });
  }
  for (std::thread& worker : workers) worker.join();
  runner.plan().run(runner.call(), runner.context());
}

// With one key head, more than one thread cuts the long sequence by columns and by tokens.
BACKWARD_TEST(gradients_have_the_same_bits_on_any_threads) {
  for (const int64_t key_heads : {1, 3}) {
    Recipe recipe = with_gradients(kernel.small_recipe({5, 0, 200, 100}, models()[0].recurrence));
    recipe.key_heads = key_heads;
    recipe.value_heads = key_heads == 1 ? 2 : 3;
    recipe.key_dim = 8;
    recipe.value_dim = key_heads == 1 ? 70 : 8;
    recipe.per_channel_gate = key_heads == 1;
    const Case c = generate(recipe);
    const Result alone = kernel.run(c);
    for (const int64_t threads : kernel.is_slow() ? Indices{8} : Indices{2, 3, 8, 41}) {
      const Note note("threads=" + std::to_string(threads));
      expect_same_bits(kernel.run(c, kernel.hostile(), static_cast<int>(threads)).outputs,
                       alone.outputs);
      for (const auto launch : {by_parallel_for, by_callers_threads}) {
        const Runner runner = kernel.bind(c, kernel.hostile(), static_cast<int>(threads));
        launch(runner);
        expect_same_bits(runner.result().outputs, alone.outputs);
      }
    }
  }
}

double loss_of(const Case& c) {
  const Tensors outputs = reference(c);
  double loss = 0;
  for (const std::string name : {"o", "final_state"}) {
    const Tensor& weights = c["d_" + name];
    for (int64_t i = 0; i < weights.size(); ++i)
      loss += double{weights.at(i)} * outputs.at(name).at(i);
  }
  return loss;
}

PLAIN_TEST(backward, the_reference_agrees_with_finite_differences) {
  Random random(17);
  for (int round = 0; round < 12; ++round) {
    Recipe recipe{.key_heads = 2, .value_heads = 4, .key_dim = 5, .value_dim = 3};
    recipe.lengths = {7, 0, 4};
    recipe.options = random_options(random);
    recipe.per_channel_gate = round % 2 == 1;
    recipe.seed = random.bits();
    const Case c = generate(with_gradients(recipe));
    for (const auto& [name, gradient] : reference(c)) {
      if (!is_gradient(name)) continue;
      Case above = c;
      Case below = c;
      const std::string input = name.substr(2);
      double predicted = 0;
      for (int64_t i = 0; i < gradient.size(); ++i) {
        const float step = std::copysign(random.uniform(0, 2e-3F), gradient.at(i));
        above.inputs[input].set(i, c[input].at(i) + step);
        below.inputs[input].set(i, c[input].at(i) - step);
        predicted += double{gradient.at(i)} * (above[input].at(i) - below[input].at(i));
      }
      const Note note(name + " in " + describe(c, {}));
      expect_values({static_cast<float>(loss_of(above) - loss_of(below))},
                    {static_cast<float>(predicted)}, 2e-3);
    }
  }
}

}  // namespace
}  // namespace tests
