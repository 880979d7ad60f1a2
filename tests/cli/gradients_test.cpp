// Case files with gradients, through gdnkit run and gdnkit check.
#include "command.hpp"
#include "harness/cases/case_file.hpp"
#include "harness/cases/generator.hpp"
#include "harness/runner/runner.hpp"

namespace testing_cli {
namespace {

class Gradients : public Command {
 protected:
  Gradients() {
    harness::Recipe recipe{.key_heads = 2, .value_heads = 4, .key_dim = 8, .value_dim = 8};
    recipe.lengths = {20};
    recipe.options = {{"gate", "softplus"}};
    recipe.per_channel_gate = recipe.gradients = true;
    case_ = harness::generate(recipe);
    right_ = harness::reference(case_);
    save("case", {case_.inputs, case_.options});
  }

  harness::Case case_;
  harness::Tensors right_;
};

TEST_F(Gradients, RunWritesThemAndCheckHoldsEveryBackwardKernelToThem) {
  const harness::TensorFile out = run("case");
  EXPECT_EQ(out.tensors.size(), 10U);
  EXPECT_EQ(json("check case --against out")["ok"], true);
  const Json report = json("check case --device cpu");
  for (const std::string& kernel : column(report["results"], "kernel")) {
    EXPECT_TRUE(kernel == "reference" || kernel.ends_with("-chunked")) << kernel;
  }
  EXPECT_GE(report["results"].size(), 2U);
}

TEST_F(Gradients, AgainstFindsWhereABackwardPassFirstGoesWrong) {
  // As flash-linear-attention names and shapes them.
  harness::Tensors theirs = {{"dq", right_["d_q"].reshaped({1, 20, 2, 8})},
                             {"dk", right_["d_k"].reshaped({1, 20, 2, 8})},
                             {"db", right_["d_beta"].reshaped({1, 20, 4})},
                             {"dh0", right_["d_initial_state"]},
                             {"dA_log", right_["d_A_log"]},
                             {"ddt_bias", right_["d_dt_bias"].reshaped({32})}};
  save("theirs", {theirs, {}});
  EXPECT_EQ(json("check case --against theirs")["outputs"].size(), 6U);

  for (int token = 0; token <= 11; ++token) theirs["dk"].set((2 * token + 1) * 8, 99);
  theirs["dA_log"].set(2, 99);
  save("theirs", {theirs, {}});
  const Json outputs = json("check case --against theirs", 1)["outputs"];
  EXPECT_EQ(column(outputs, "output"),
            (Names{"d_q", "d_k", "d_beta", "d_initial_state", "d_A_log", "d_dt_bias"}));
  EXPECT_EQ(outputs[0]["ok"], true);
  EXPECT_EQ(outputs[1]["first_token"], 11);
  EXPECT_EQ(outputs[1]["first_head"], 1);
  EXPECT_EQ(outputs[4]["first_head"], 2);
  EXPECT_NE(gdnkit("check case --against theirs").out.find("token 11, head 1"), std::string::npos);
}

TEST_F(Gradients, AMistakeOfTheForwardPassIsStillNamed) {
  harness::Case unscaled = case_;
  unscaled.options["scale"] = "1";
  save("theirs", {harness::reference(unscaled), {}});
  EXPECT_EQ(json("check case --against theirs", 1)["diagnosis"], "scale=1");
}

TEST_F(Gradients, ThoseThatTheCaseLacksAreNotPassedOverInSilence) {
  case_.inputs.erase("d_o");
  case_.inputs.erase("d_final_state");
  save("case", {case_.inputs, case_.options});
  save("theirs", {{{"o", right_["o"]}, {"dq", right_["d_q"]}}, {}});
  const Outcome outcome = gdnkit("check case --against theirs");
  EXPECT_NE(outcome.err.find("dq, since the case has no d_o"), std::string::npos) << outcome;
}

TEST_F(Gradients, WhatHasNoneIsRefused) {
  if (!available(GDN_DEVICE_EMULATOR).empty()) {
    expect_refusal("case --device emulator", "expected cpu for gdn_backward");
  }
  case_.inputs["snapshot_at"] = harness::Tensor::of_indices({3});
  save("case", {case_.inputs, case_.options});
  expect_refusal("case", "snapshot_at is given with a gradient");
}

}  // namespace
}  // namespace testing_cli
