// Runs under the preload library and the impostor. Each layer is computed twice: fused, through a
// scheduler, and node by node, without one.
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "layer_graph.hpp"

namespace ggml_test {
namespace {

// Returns how many nodes the scheduled graph kept.
int expect_same_results(const LayerForm& form, int threads = 1) {
  const LayerResult expected = LayerGraph(form).run(false);
  const LayerResult found = LayerGraph(form).run(true, threads);
  EXPECT_LT(error(found.numbers, expected.numbers), 2e-5);
  return found.layer_nodes;
}

// The library says each thing once, so this is all that it has said in these tests.
std::string said_after(const std::function<void()>& action) {
  static std::string said;
  testing::internal::CaptureStderr();
  action();
  return said += testing::internal::GetCapturedStderr();
}

void expect_not_fused(const LayerForm& form, const std::string& reason) {
  const std::string said = said_after([&] { EXPECT_GT(expect_same_results(form), 10); });
  const size_t first = said.find("gdnkit: not fused: " + reason + "\n");
  EXPECT_NE(first, std::string::npos) << said;
  EXPECT_EQ(first, said.rfind("gdnkit: not fused: " + reason + "\n")) << said;
}

LayerForm random_form(std::mt19937& random) {
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  LayerForm f;
  f.dim = std::array{8, 16, 20, 48}[below(4)];
  f.key_heads = 1 + below(3);
  f.value_heads = f.key_heads * (1 + below(3));
  f.conv_width = std::array{2, 4, 4, 5}[below(4)];
  f.tokens = std::array{1, 1, 2, 3, 5, 37}[below(6)];
  for (bool* trait : {&f.kimi, &f.bounded, &f.grouped, &f.rms_l2norm, &f.scatter}) {
    *trait = below(2) == 0;
  }
  f.stateless = below(10) == 0;
  f.ages = std::array{1, 1, 2, 4}[below(4)];
  f.sequences = 1 + below(4);
  f.rows.resize(f.sequences + below(3));
  const int64_t count = std::ssize(f.rows);
  f.first = below(f.cells - count + 1);
  f.zeroed = below(2) == 0 ? -1 : f.first + below(count);
  // Mostly a row's own or one of its snapshots, or a batch would seldom run without moving rows.
  for (int64_t i = 0; i < count; ++i) {
    const int64_t cell = below(3) == 0 ? below(f.cells) : f.first + i;
    f.rows[i] = static_cast<int32_t>(cell + (below(3) == 0 ? below(f.ages) * f.cells : 0));
  }
  return f;
}

TEST(Fusion, EveryFormBecomesOneNodeWhateverRowsItReads) {
  std::mt19937 random(1);
  for (int i = 0; i < 400 && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_EQ(expect_same_results(random_form(random), 1 + i % 3), 1);
  }
}

using Tensor = ggml_tensor*;

struct Departure {
  const char* at;
  Tensor (*edit)(LayerGraph&, Tensor);
  std::string reason;
  LayerForm form = {};
};

Tensor doubled(LayerGraph& g, Tensor t) { return ggml_scale(g.ctx, t, 2); }
Tensor kept(LayerGraph& g, Tensor t) { return g.keep(t); }
Tensor also_read(LayerGraph& g, Tensor t) { return g.keep(ggml_sqr(g.ctx, t)), t; }

template <int kIndex>
Tensor with_parameter_raised(LayerGraph& /*g*/, Tensor t) {
  reinterpret_cast<float*>(t->op_params)[kIndex] += 0.25F;
  return t;
}

template <int kBytes>
Tensor shifted_back(LayerGraph& g, Tensor t) {
  return ggml_view_3d(g.ctx, t->view_src, t->ne[0], t->ne[1], t->ne[2], t->nb[1], t->nb[2],
                      t->view_offs - kBytes);
}

void expect_not_fused(const std::vector<Departure>& departures) {
  for (const Departure& departure : departures) {
    SCOPED_TRACE(departure.at + (": " + departure.reason));
    LayerForm form = departure.form;
    form.edited = departure.at;
    form.edit = departure.edit;
    expect_not_fused(form, departure.reason);
  }
  EXPECT_EQ(said_after([] {}).find("other results"), std::string::npos) << "only a trial saw it";
}

TEST(Fusion, OtherArithmeticIsLeftToGgml) {
  const std::string unknown = " is not one that gdnkit knows";
  expect_not_fused({
      {"convolved", doubled, "its convolution has SCALE where SSM_CONV was expected"},
      {"activated", doubled, "its convolution has SCALE where SILU was expected"},
      {"taps", doubled, "the weights of its convolution are not a plain tensor"},
      {"beta", doubled, "its beta has SCALE where SIGMOID was expected"},
      {"q", with_parameter_raised<0>, "its q and k differ in their norms"},
      {"k", with_parameter_raised<0>, "the norm of its q and k" + unknown, {.rms_l2norm = true}},
      {"gate", with_parameter_raised<1>, "its gate" + unknown, {.bounded = true}},
      {"rates", [](LayerGraph& g, Tensor) { return g.weights(1); }, "its gate" + unknown},
      {"rates", [](LayerGraph&, Tensor t) { return values(t)[1] = 0.1F, t; },
       "its gate does not decay in every head"},
      {"outputs", doubled, "the norm of its output" + unknown},
      {"normalized", doubled, "the norm of its output" + unknown},
      {"norm weight", [](LayerGraph& g, Tensor t) { return g.weights(t->ne[0], 4); },
       "the norm of its output" + unknown},
      {"z", doubled, "the norm of its output has SCALE where SILU was expected"},
      {"beta", [](LayerGraph& g, Tensor t) { return ggml_sqr_inplace(g.ctx, t); },
       "one of its tensors is computed in place"},
  });
}

TEST(Fusion, IntermediatesThatAreSeenStayThere) {
  expect_not_fused({
      {"convolved", kept, "the result of its SSM_CONV is used elsewhere"},
      {"beta", also_read, "the result of its SIGMOID is used elsewhere"},
      {"outputs", also_read, "the result of its CUSTOM is used elsewhere"},
      {"gathered", also_read, "the result of its GET_ROWS is used elsewhere"},
      {"gate", [](LayerGraph& g, Tensor t) { return g.compute(ggml_view_1d(g.ctx, t, 1, 0)), t; },
       "the result of its MUL is used elsewhere"},
      {"projection",
       [](LayerGraph& g, Tensor t) { return g.compute(ggml_sqr_inplace(g.ctx, t)), t; },
       "one of its inputs is changed in place"},
      {"beta", [](LayerGraph&, Tensor t) { return t->flags |= GGML_TENSOR_FLAG_LOSS, t; },
       "its nodes differ in their flags"},
      {"z", [](LayerGraph& g, Tensor t) { return also_read(g, g.states), t; },
       "its cache is used elsewhere"},
  });
}

TEST(Fusion, OtherUsesOfTheCachesAreLeftToGgml) {
  const std::string write = "it writes its cache in an unknown way";
  expect_not_fused({
      {"gathered", doubled, "it reads its cache in an unknown way"},
      {"zeros",
       with_parameter_raised<0>,
       "it reads its cache in an unknown way",
       {.stateless = true}},
      {"zeroing", with_parameter_raised<0>, "its cache is used elsewhere", {.zeroed = 1}},
      {"", nullptr, write, {.zeroed = 5}},
      {"place", shifted_back<4>, write},
      {"history", shifted_back<4>, "it does not write its cache"},
      {"order",
       [](LayerGraph&, Tensor t) { return t->op_params[0] = 0, t; },
       write,
       {.ages = 2, .scatter = true}},
      {"state write", [](LayerGraph&, Tensor t) { return t->src[0]->src[0]; },
       "it does not write its cache"},
      {"place",
       [](LayerGraph& g, Tensor t) {
         return t->view_src != g.states ? t
                                        : ggml_view_2d(g.ctx, g.states, t->ne[0], 2, t->nb[1], 0);
       },
       "its states and histories are kept in different ways"},
  });
}

TEST(Fusion, AnEvalCallbackSeesEveryNodeOrIsToldWhyNot) {
  expect_not_fused({.observed = LayerForm::kBeforeAllocating},
                   "an eval callback may look at the layers' intermediate results");
  EXPECT_EQ(expect_same_results({}), 1) << "a new scheduler has no callback";
  const std::string warning = "an eval callback came after";
  EXPECT_EQ(said_after([] {}).find(warning), std::string::npos);
  const auto late = [] { expect_same_results({.observed = LayerForm::kAfterAllocating}); };
  EXPECT_NE(said_after(late).find(warning), std::string::npos);
}

class Impostor {
 public:
  explicit Impostor(const char* role) { setenv("IMPOSTOR", role, 1); }
  ~Impostor() { unsetenv("IMPOSTOR"); }
};

TEST(Fusion, ALayerThatCannotHaveItsTrialIsLeftToGgml) {
  expect_not_fused({.tokens = 280, .ages = 280}, "it has too many nodes to check");
  const Impostor impostor("exhausted");
  expect_not_fused({.dim = 3}, "there is no memory to check it against ggml's own nodes");
  unsetenv("IMPOSTOR");
  EXPECT_EQ(expect_same_results({.dim = 3}), 1);
}

TEST(Fusion, TensorsOutsideHostMemoryAreLeftToGgml) {
  const auto unplaced = [](LayerGraph& g, Tensor t) { return g.states->buffer = nullptr, t; };
  expect_not_fused({.edited = "q", .edit = unplaced}, "its cache is not in host memory");
  const Impostor impostor("repacked");
  expect_not_fused(LayerForm{}, "its weights are not in host memory");
}

TEST(Fusion, AnOpThatMeansSomethingElseFailsTheTrial) {
  const Impostor impostor("names");
  const auto gelu = [](LayerGraph& g, Tensor t) { return ggml_gelu(g.ctx, t->src[0]); };
  // A size of its own each time, since a kind of layer has only one trial.
  int64_t dim = 23;
  for (const char* at : {"activated", "z"}) {
    expect_not_fused({.dim = ++dim, .edited = at, .edit = gelu},
                     "ggml's own nodes give other results");
  }
}

TEST(Fusion, ARowOutsideTheCacheEndsTheProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(LayerGraph({.rows = {1, 6}}).run(true), testing::ExitedWithCode(2),
              "gdnkit: the graph reads row 6 of a cache of 6 rows");
}

}  // namespace
}  // namespace ggml_test
