// The reference judges every other kernel, so here it meets answers worked out on paper.
#include <gtest/gtest.h>

#include <cmath>

#include "rig.hpp"

namespace api_test {
namespace {

const float kLn2 = std::log(2.0F);
const float kLn3 = std::log(3.0F);  // sigmoid gives 3/4, and softplus ln 4

void expect_near(const gdn_view& view, const Floats& expected) {
  const Floats found = floats_of(view);
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_NEAR(found[i], expected[i], 4e-7 * std::fabs(expected[i])) << "element " << i;
  }
}

void perform(Rig& rig, Operation operation) {
  rig.config.kernel = "reference";
  if (operation != gdn_commit) rig.prepare();
  ASSERT_EQ(rig.perform(operation), GDN_OK) << gdn_last_error();
}

// One head of 1 x 1 with q = k = 1, so that s <- decay s + beta (v - decay s), and o = s.
Rig scalar_rig(float state, float beta, const Floats& v) {
  const auto tokens = static_cast<int64_t>(v.size());
  Rig rig(1, 1, 1, 1);
  rig.call.q = rig.call.k = rig.floats({tokens, 1, 1}, Floats(tokens, 1));
  rig.call.v = rig.floats({tokens, 1, 1}, v);
  rig.call.beta = rig.floats({tokens, 1}, Floats(tokens, beta));
  rig.call.o = rig.zeros({tokens, 1, 1});
  rig.call.state_in = rig.call.state_out = rig.floats({1, 1, 1, 1}, {state});
  return rig;
}

// With beta = 1, o shows what the convolution made of v. Its weights leave q and k at 1.
Rig convolution_rig(const Floats& history, const Floats& v) {
  Rig rig = scalar_rig(0, 1, v);
  rig.config.set("conv_width", "3").set("conv_activation", "none");
  rig.call.q_conv.weight = rig.call.k_conv.weight = rig.floats({1, 1, 3}, {0, 0, 1});
  rig.call.v_conv.weight = rig.floats({1, 1, 3}, {100, 10, 1});
  rig.call.v_conv.history_in = rig.call.v_conv.history_out = rig.floats({1, 1, 1, 2}, history);
  for (gdn_conv* conv : {&rig.call.q_conv, &rig.call.k_conv}) {
    conv->history_in = conv->history_out = rig.zeros({1, 1, 1, 2});
  }
  return rig;
}

TEST(Reference, OneTokenInEitherLayout) {
  // S = [1 2; 3 4] decays by rows to [0.5 1; 0.75 1], so S^T k = [2 3] and u = 0.5 ([6 5] - [2 3]).
  for (const bool kv : {true, false}) {
    Rig rig(1, 1, 2, 2);
    rig.config.set("state_layout", kv ? "kv" : "vk").set("per_channel_gate", "1").set("scale", "2");
    rig.call.q = rig.floats({1, 1, 2}, {3, 1});
    rig.call.k = rig.floats({1, 1, 2}, {1, 2});
    rig.call.v = rig.floats({1, 1, 2}, {6, 5});
    rig.call.g = rig.floats({1, 1, 2}, {-kLn2, -2 * kLn2});
    rig.call.beta = rig.floats({1, 1}, {0.5});
    rig.call.o = rig.zeros({1, 1, 2});
    rig.call.state_in = rig.floats({1, 1, 2, 2}, kv ? Floats{1, 2, 3, 4} : Floats{1, 3, 2, 4});
    rig.call.state_out = rig.zeros({1, 1, 2, 2});
    perform(rig, gdn_run);
    expect_near(rig.call.state_out, kv ? Floats{2.5, 2, 4.75, 3} : Floats{2.5, 4.75, 2, 3});
    expect_near(rig.call.o, {24.5, 18});
  }
}

TEST(Reference, HeadMapsNormalisationAndTheDefaultScale) {
  // With epsilon 11 each vector's norm is 6. q . k is 25 and -24, and the scale 1/2.
  for (const bool tiled : {false, true}) {
    Rig rig(2, 4, 4, 1);
    rig.config.set("head_map", tiled ? "tiled" : "grouped");
    rig.config.set("qk_l2norm", "true").set("l2norm_eps", "11");
    rig.call.q = rig.floats({1, 2, 4}, {3, 4, 0, 0, 0, 0, 3, 4});
    rig.call.k = rig.floats({1, 2, 4}, {3, 4, 0, 0, 0, 0, -4, -3});
    rig.call.v = rig.floats({1, 4, 1}, Floats(4, 72));
    rig.call.beta = rig.floats({1, 4}, Floats(4, 1));
    rig.call.o = rig.zeros({1, 4, 1});
    perform(rig, gdn_run);
    expect_near(rig.call.o, tiled ? Floats{25, -24, 25, -24} : Floats{25, 25, -24, -24});
  }
}

TEST(Reference, TheFloorOfTheL2NormReplacesOnlyShorterLengths) {
  Rig rig(2, 2, 4, 1);
  rig.config.set("qk_l2norm", "true").set("l2norm_eps", "0").set("l2norm_floor", "1");
  rig.call.q = rig.floats({1, 2, 4}, {3, 4, 0, 0, 0.3F, 0.4F, 0, 0});
  rig.call.k = rig.floats({1, 2, 4}, {3, 4, 0, 0, 0.3F, 0.4F, 0, 0});
  rig.call.v = rig.floats({1, 2, 1}, {8, 8});
  rig.call.beta = rig.floats({1, 2}, {1, 1});
  rig.call.o = rig.zeros({1, 2, 1});
  perform(rig, gdn_run);
  expect_near(rig.call.o, {4, 1});
}

TEST(Reference, Gates) {
  struct Case {
    const char* gate;
    float g, dt_bias, expected;
  };
  // exp(A_log) = 2, and the bound is -4 ln 2.
  for (const Case& test : {Case{"log", -kLn2, 0, 32}, Case{"log", -INFINITY, 0, 0},
                           Case{"softplus", kLn3 / 2, kLn3 / 2, 4}, Case{"softplus", 1000, 0, 0},
                           Case{"bounded", kLn3 / 4, kLn3 / 4, 8}}) {
    Rig rig = scalar_rig(64, 0, {5});
    rig.config.set("gate", test.gate).gate_bound = -4 * std::log(2.0);
    rig.call.g = rig.floats({1, 1}, {test.g});
    if (rig.config.gate != GDN_GATE_LOG) {
      rig.call.A_log = rig.floats({1}, {kLn2});
      rig.call.dt_bias = rig.floats({1}, {test.dt_bias});
    }
    perform(rig, gdn_run);
    expect_near(rig.call.o, {test.expected});
  }
}

TEST(Reference, FormsOfBeta) {
  for (const auto& [form, expected] : {std::pair{"sigmoid", 3.0F}, {"2sigmoid", 6.0F}}) {
    Rig rig = scalar_rig(0, kLn3, {4});
    rig.config.set("beta_form", form);
    perform(rig, gdn_run);
    expect_near(rig.call.o, {expected});
  }
}

TEST(Reference, TreesSnapshotsAndCommit) {
  Rig rig = scalar_rig(8, 0.5, {0, 16, 2, 4, 10});
  rig.call.parent_ids = rig.indices({-1, -1, 0, 1, 0});
  rig.call.snapshot_at = rig.indices({3, 0, 3});
  rig.call.snapshots = rig.zeros({3, 1, 1, 1});
  rig.call.last_accepted = rig.indices({2});
  perform(rig, gdn_verify);
  expect_near(rig.call.o, {4, 12, 3, 8, 7});
  expect_near(rig.call.snapshots, {8, 4, 8});
  expect_near(rig.call.state_in, {8});
  perform(rig, gdn_commit);
  expect_near(rig.call.state_in, {3});
}

// Full binary trees keep the most states alive, and two interleaved chains are the deepest forks.
TEST(Reference, TheLargestTrees) {
  for (const bool binary : {true, false}) {
    Shape parents;
    Floats v;
    Floats expected;
    for (int token = 0; token < GDN_MAX_DRAFTS; ++token) {
      const int parent = binary ? token / 2 - 1 : std::max(token - 2, -1);
      parents.push_back(parent);
      v.push_back(static_cast<float>(token));
      expected.push_back(((parent < 0 ? 8 : expected[parent]) + v.back()) / 2);
    }
    Rig rig = scalar_rig(8, 0.5, v);
    rig.call.parent_ids = rig.indices(parents);
    perform(rig, gdn_run);
    expect_near(rig.call.o, expected);
    expect_near(rig.call.state_out, {expected.back()});
  }
}

TEST(Reference, ATreesWindowsAreItsAncestorsThenTheHistory) {
  Rig rig = convolution_rig({1, 2}, {3, 4, 5, 6});
  rig.call.parent_ids = rig.indices({-1, -1, 0, 2});
  rig.call.snapshot_at = rig.indices({3});
  rig.call.v_conv.snapshots = rig.zeros({1, 1, 1, 2});
  rig.call.last_accepted = rig.indices({1});
  perform(rig, gdn_verify);
  expect_near(rig.call.o, {123, 124, 235, 356});
  expect_near(rig.call.v_conv.snapshots, {5, 6});
  perform(rig, gdn_commit);
  expect_near(rig.call.v_conv.history_out, {2, 4});
}

TEST(Reference, TheConvolutionAloneWithBiasAndSilu) {
  Rig rig = convolution_rig({1, 2}, {3});
  rig.config.set("conv_activation", "silu");
  rig.call.v_conv.bias = rig.floats({1, 1}, {-121});
  for (gdn_conv* conv : {&rig.call.q_conv, &rig.call.k_conv, &rig.call.v_conv}) {
    conv->output = rig.zeros({1, 1, 1});
  }
  perform(rig, gdn_convolve);
  expect_near(rig.call.q_conv.output, {0.73105858F});
  expect_near(rig.call.v_conv.output, {1.76159416F});
  expect_near(rig.call.v_conv.history_out, {2, 3});
}

TEST(Reference, TheGatedNorm) {
  for (const bool silu : {true, false}) {
    Rig rig(1, 1, 1, 2);  // the mean square is 25, so with epsilon 11 the norm is 6
    rig.config.set("gated_norm", "true").set("norm_eps", "11");
    rig.config.set("norm_activation", silu ? "silu" : "sigmoid");
    rig.call.v = rig.floats({1, 1, 2}, {1, -7});
    rig.call.norm_weight = rig.floats({2}, {8, 12});
    rig.call.z = rig.floats({1, 1, 2}, {kLn3, 0});
    rig.call.o = rig.zeros({1, 1, 2});
    perform(rig, gdn_normalize);
    expect_near(rig.call.o, silu ? Floats{kLn3, 0} : Floats{1, -7});
  }
}

// An empty sequence copies its state, and so converts it.
void convert(Rig& rig, const gdn_view& from, const gdn_view& to) {
  rig.call.state_in = from;
  rig.call.state_out = to;
  perform(rig, gdn_run);
}

TEST(Reference, SixteenBitFormats) {
  struct Case {
    float value;
    uint16_t bf16, f16;
  };
  for (const Case& test :
       {Case{1, 0x3F80, 0x3C00}, Case{-0.0F, 0x8000, 0x8000}, Case{-INFINITY, 0xFF80, 0xFC00},
        Case{0x1.01p0F, 0x3F80, 0x3C04}, Case{0x1.03p0F, 0x3F82, 0x3C0C},    // ties in bf16
        Case{0x1.002p0F, 0x3F80, 0x3C00}, Case{0x1.006p0F, 0x3F80, 0x3C02},  // ties in f16
        Case{65519, 0x4780, 0x7BFF}, Case{65520, 0x4780, 0x7C00}, Case{0x1.ffp127F, 0x7F80, 0x7C00},
        Case{0x1p-24F, 0x3380, 0x0001}, Case{0x1p-25F, 0x3300, 0}, Case{0x1p-133F, 0x0001, 0}}) {
    for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
      Rig rig = scalar_rig(test.value, 0, {});
      const gdn_view narrow = rig.zeros({1, 1, 1, 1}, dtype);
      convert(rig, rig.call.state_in, narrow);
      EXPECT_EQ(*elements_of<uint16_t>(narrow), dtype == GDN_BF16 ? test.bf16 : test.f16)
          << test.value;
    }
  }
}

TEST(Reference, EverySixteenBitValueSurvivesWidening) {
  for (const gdn_dtype dtype : {GDN_BF16, GDN_F16}) {
    Rig rig(1, 1, 256, 256);
    rig.with_sequences({0});
    const gdn_view all = rig.zeros({1, 1, 256, 256}, dtype);
    const gdn_view wide = rig.zeros({1, 1, 256, 256});
    const gdn_view back = rig.zeros({1, 1, 256, 256}, dtype);
    for (int bits = 0; bits < 65536; ++bits) elements_of<uint16_t>(all)[bits] = bits;
    convert(rig, all, wide);
    convert(rig, wide, back);
    const int infinity = dtype == GDN_BF16 ? 0x7F80 : 0x7C00;
    for (int bits = 0; bits < 65536; ++bits) {
      const int found = elements_of<uint16_t>(back)[bits];
      ASSERT_TRUE((bits & 0x7FFF) > infinity ? (found & 0x7FFF) > infinity : found == bits) << bits;
    }
    EXPECT_EQ(elements_of<float>(wide)[0xC100], dtype == GDN_BF16 ? -8 : -2.5);
  }
}

}  // namespace
}  // namespace api_test
