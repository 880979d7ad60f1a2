// gdnkit check CASE --against THEIRS
#include <gtest/gtest.h>

#include <cmath>

#include "harness/cases/generator.hpp"
#include "shell.hpp"
#include "wrong_kernel.hpp"

namespace testing_cli {
namespace {

using harness::Case;
using harness::Recipe;
using harness::Tensor;
using harness::Tensors;
using std::int64_t;

struct Symptom {
  Bug bug;
  const char* name;
  const char* detail;
};

constexpr Symptom kSymptoms[] = {
    {Bug::kReadsTransposed, "transposed state", "is read as"},
    {Bug::kWritesTransposed, "transposed state", "is written as"},
    {Bug::kTransposesBoth, "transposed state", "read and written"},
    {Bug::kOtherHeadMap, "head_map=", "reads key head"},
    {Bug::kDecaysAfterRead, "decay applied after the read", "u comes from"},
    {Bug::kDecaysAfterUpdate, "decay applied after the read", "after the update\n"},
    {Bug::kDecaysAfterOutput, "decay applied after the read", "and the output"},
    {Bug::kNoScale, "scale=1\n", "missing"},
    {Bug::kMultipliesByGate, "gate given as exp(g)", "state by g"},
    {Bug::kExponentiatesTwice, "gate given as exp(g)", "exp(exp(g))"},
    {Bug::kEpsilonOutsideRoot, "l2norm epsilon misplaced", "(|x| + eps)"},
    {Bug::kEpsilonAsMax, "l2norm epsilon misplaced", "max(|x|, eps)"},
    {Bug::kEpsilonOnMean, "l2norm epsilon misplaced", "K eps"},
    {Bug::kIgnoresInitialState, "initial state ignored", "zeros"},
    {Bug::kReversesSnapshots, "snapshots in reverse order", "comes first"},
    {Bug::kIgnoresParents, "tree run as a chain", "parent_ids"},
};

// Every mistake shows in it. The epsilon is large enough for its place to matter.
Recipe everything() {
  Recipe recipe;
  recipe.key_heads = 2;
  recipe.value_heads = 4;
  recipe.key_dim = recipe.value_dim = 8;
  recipe.lengths = {14, 0, 6};
  recipe.options = {{"qk_l2norm", "true"}, {"l2norm_eps", "0.5"}};
  recipe.tree = harness::Tree::kForest;
  recipe.snapshot_at = {3, 17, 9};
  return recipe;
}

Tensors with_noise(Tensors outputs, float size) {
  harness::Random random(7);
  for (auto& [name, tensor] : outputs) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set(i, tensor.at(i) * (1 + size * random.bell()));
    }
  }
  return outputs;
}

class Against : public testing::Test, protected Shell {
 protected:
  Against() { use(harness::generate(everything())); }

  void use(const Case& c) {
    case_ = c;
    harness::write_case(path("case"), c);
  }

  [[nodiscard]] Tensors theirs(Bug bug = Bug::kNone) const { return wrong_kernel(case_, bug); }

  [[nodiscard]] Outcome examine(const Tensors& outputs, const std::string& flags = "") const {
    save("theirs", {outputs, {}});
    return gdnkit("check case --against theirs " + flags);
  }

  static void expect_only(const std::string& name, const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 1) << outcome;
    EXPECT_EQ(outcome.prints("Diagnosis: " + name), !name.empty()) << name << "\n" << outcome;
    for (const Symptom& other : kSymptoms) {
      EXPECT_TRUE(name.starts_with(other.name) || !outcome.prints(other.name)) << outcome;
    }
  }

  void expect_every_diagnosis(const Recipe& recipe) {
    use(harness::generate(recipe));
    const Outcome right = examine(theirs());
    EXPECT_EQ(right.status, 0) << right;
    for (const Symptom& symptom : kSymptoms) {
      const Outcome outcome = examine(theirs(symptom.bug));
      expect_only(symptom.name, outcome);
      EXPECT_TRUE(outcome.prints(symptom.detail)) << symptom.detail << "\n" << outcome;
      EXPECT_FALSE(outcome.prints("never written")) << outcome;
    }
  }

 private:
  Case case_;
};

TEST_F(Against, NamesEachMistake) { expect_every_diagnosis(everything()); }

TEST_F(Against, NamesEachMistakeUnderTheOtherOptions) {
  Recipe recipe = everything();
  recipe.value_dim = 5;
  recipe.per_channel_gate = true;
  recipe.last_accepted = {11, -1, 2};
  recipe.options.insert({{"head_map", "tiled"}, {"state_layout", "vk"}, {"gate", "softplus"}});
  expect_every_diagnosis(recipe);
}

TEST_F(Against, NamesEachMistakeInALayer) {
  Recipe recipe = everything();
  recipe.dtype = GDN_BF16;
  recipe.options.merge(harness::models().front().layer_recipe().options);
  recipe.options["norm_eps"] = "0.01";  // or the norm would undo a wrong scale
  expect_every_diagnosis(recipe);
}

TEST_F(Against, NamesEachMistakeUnderSixteenBitNoise) {
  for (const Symptom& symptom : kSymptoms) {
    expect_only(symptom.name, examine(with_noise(theirs(symptom.bug), 2e-3F)));
  }
}

TEST_F(Against, SaysWhichHeadMap) {
  expect_only("head_map=tiled", examine(theirs(Bug::kOtherHeadMap)));
  expect_only("head_map=grouped", examine(theirs(), "--set head_map=tiled"));
}

TEST_F(Against, FindsTheDefaultEpsilonOnTinyKeys) {
  use(harness::read_case(path("cases/l2norm_tiny_keys.safetensors")));
  for (const Bug bug : {Bug::kEpsilonOutsideRoot, Bug::kEpsilonAsMax}) {
    expect_only("l2norm epsilon misplaced", examine(theirs(bug)));
  }
}

TEST_F(Against, FollowsAMistakeIntoOverflow) {
  Recipe recipe = everything();
  recipe.lengths = {200};
  recipe.tree = harness::Tree::kNone;
  use(harness::generate(recipe));
  const Tensors outputs = theirs(Bug::kExponentiatesTwice);
  ASSERT_TRUE(std::isnan(outputs.at("final_state").at(0)));
  const Outcome outcome = examine(outputs);
  expect_only("gate given as exp(g)", outcome);
  EXPECT_FALSE(outcome.prints("never written")) << outcome;
}

TEST_F(Against, TakesAStateStoredWithItsAxesSwapped) {
  Recipe recipe = everything();
  recipe.value_dim = 5;
  use(harness::generate(recipe));
  expect_only("transposed state", examine({{"final_state", theirs()["final_state"].transposed()}}));
}

TEST_F(Against, GivesNoiseAndUnknownBugsNoDiagnosis) {
  for (const Tensors& outputs : {with_noise(theirs(), 1e-4F), with_noise(theirs(), 1e-2F),
                                 with_noise(theirs(), 1), theirs(Bug::kHalvesBeta)}) {
    const Outcome outcome = examine(outputs);
    expect_only("", outcome);
    EXPECT_TRUE(outcome.prints("No known mistake")) << outcome;
  }
}

TEST_F(Against, AllowsWhatPrecisionAndToleranceSay) {
  const Tensors noisy = with_noise(theirs(), 3e-3F);
  EXPECT_EQ(examine(noisy, "--precision fast").status, 0);
  EXPECT_EQ(examine(noisy, "--tolerance 1e-2").status, 0);
  EXPECT_EQ(examine(noisy, "--tolerance 1e-3 --precision fast").status, 1);
}

TEST_F(Against, PointsAtTheFirstTokenAndHead) {
  Tensors outputs = theirs();
  for (const int64_t row : {7 * 4 + 2, 7 * 4 + 3, 12 * 4}) outputs["o"].set(row * 8 + 5, 9);
  outputs["snapshots"].set((1 * 4 + 3) * 64, 9);
  const Outcome outcome = examine(outputs);
  expect_only("", outcome);
  EXPECT_TRUE(outcome.prints("FAILED  token 7, head 2\n")) << outcome;
  EXPECT_TRUE(outcome.prints("FAILED  snapshot 1 (token 17), head 3\n")) << outcome;
  const Outcome json = examine(outputs, "--json");
  EXPECT_TRUE(json.prints("\"first_token\": 7") && json.prints("\"diagnosis\": null")) << json;
}

TEST_F(Against, FindsRegionsNeverWritten) {
  for (const auto& [fill, text] : {std::pair{NAN, "NaN"}, {0.F, "0"}, {-777.F, "-777"}}) {
    Tensors outputs = theirs();
    Tensor& o = outputs["o"];
    for (int64_t i = 16 * o.row_size(); i < o.size(); ++i) o.set(i, fill);
    for (int64_t i = 7; i < 4 * 64; i += 8) outputs["snapshots"].set(i, fill);
    const Outcome outcome = examine(outputs);
    expect_only("", outcome);
    for (const std::string line :
         {"o looks never written in tokens 16-19: 128 elements hold ",
          "snapshots looks never written in snapshot 0; value channel 7: 32 elements hold "}) {
      EXPECT_TRUE(outcome.prints(line + text)) << outcome;
    }
  }
}

TEST_F(Against, DiagnosesWhatWasWrittenBesideWhatWasNot) {
  Tensors outputs = theirs(Bug::kNoScale);
  outputs["final_state"] = Tensor::filled(outputs["final_state"].shape(), NAN);
  const Outcome outcome = examine(outputs);
  expect_only("scale=1\n", outcome);
  EXPECT_TRUE(outcome.prints("final_state looks never written throughout")) << outcome;
  expect_only("", examine({*outputs.find("final_state")}));
}

TEST_F(Against, TakesOneOutputAsItWasDumped) {
  const auto dumped = [&](Bug bug) -> Tensors {
    return {{"core_attn_out", theirs(bug)["o"].reshaped({1, 20, 4, 8}).as(GDN_BF16)},
            {"unrelated", Tensor::of_indices({1})}};
  };
  const Outcome right = examine(dumped(Bug::kNone));
  EXPECT_TRUE(right.status == 0 && right.prints("no tensor named final_state")) << right;
  expect_only("tree run as a chain", examine(dumped(Bug::kIgnoresParents)));
}

TEST_F(Against, RefusesWhatItCannotCompare) {
  const Tensor o = theirs()["o"];
  EXPECT_TRUE(examine({{"result", o}}).refuses("final_state"));
  EXPECT_TRUE(examine({{"o", o.rows(0, 19)}}).refuses("o has shape"));
  EXPECT_TRUE(examine({{"o", o.reshaped({4, 20, 8})}}).refuses("head-first"));
  EXPECT_TRUE(gdnkit("check case --against absent").refuses("absent"));
  EXPECT_TRUE(gdnkit("check --against theirs").refuses("--against"));
}

}  // namespace
}  // namespace testing_cli
