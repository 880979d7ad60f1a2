// Configs, the choice of kernels, sizes, and structs of other versions.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "rig.hpp"

namespace api_test {
namespace {

bool error_has(const std::string& text) {
  return std::string(gdn_last_error()).find(text) != std::string::npos;
}

gdn_status create(const gdn_config& config) {
  gdn_plan* plan = nullptr;
  const gdn_status status = gdn_plan_create(&config, &plan);
  EXPECT_EQ(plan != nullptr, status == GDN_OK);
  gdn_plan_destroy(plan);
  return status;
}

gdnkit::Config small_config() { return Rig(2, 4, 8, 6).config; }

std::string kernel_for(const gdn_config& config, int64_t length) {
  return gdnkit::Plan(config).kernel_for(length).name;
}

class KernelVariable {
 public:
  explicit KernelVariable(const char* value) { setenv("GDNKIT_KERNEL", value, 1); }
  ~KernelVariable() { unsetenv("GDNKIT_KERNEL"); }
};

TEST(Config, FieldsAreSetByName) {
  gdnkit::Config config;
  config.set("key_dim", "96").set("beta_form", "2sigmoid").set("qk_l2norm", "True");
  config.set("scale", "-2.5e-1").set("norm_activation", "sigmoid").set("kernel", "reference");
  EXPECT_EQ(config.key_dim, 96);
  EXPECT_EQ(config.beta_form, GDN_BETA_FORM_2SIGMOID);
  EXPECT_EQ(config.qk_l2norm, 1);
  EXPECT_EQ(config.scale, -0.25);
  EXPECT_EQ(config.norm_activation, GDN_ACTIVATION_SIGMOID);
  EXPECT_STREQ(config.kernel, "reference");
}

TEST(Config, BadTextIsRefusedAndChangesNothing) {
  const char* const cases[][3] = {
      {"head_map", "t", "head_map: found \"t\", expected grouped or tiled"},
      {"headmap", "tiled", "option: found \"headmap\", expected one of key_heads"},
      {"qk_l2norm", "yes", "expected false or true"},
      {"key_dim", "513", "expected 1 to 512"},
      {"key_dim", "12x", "found \"12x\""},
      {"key_dim", "4294967297", "expected 1 to 512"},
      {"conv_width", "", "expected 0 to 16"},
      {"conv_activation", "sigmoid", "expected none or silu"},
      {"norm_activation", "none", "expected silu or sigmoid"},
      {"scale", "1,5", "expected a finite number"},
      {"scale", "1e999", "expected a finite number"},
      {"l2norm_eps", "-1", "0 or more"},
      {"gate_bound", "5", "0 or less"},
      {"kernel", "tomato", "reference"},
  };
  for (const auto& [name, value, message] : cases) {
    gdnkit::Config config;
    const auto* bytes = reinterpret_cast<const unsigned char*>(&config);
    const Bytes before(bytes, bytes + sizeof config);
    EXPECT_EQ(gdn_config_set(&config, name, value), GDN_INVALID_ARGUMENT) << name;
    EXPECT_TRUE(error_has(message)) << gdn_last_error();
    EXPECT_TRUE(Bytes(bytes, bytes + sizeof config) == before) << name;
  }
}

TEST(Config, PlansRefuseBadFieldsByName) {
  const std::pair<const char*, void (*)(gdn_config&)> cases[] = {
      {"key_heads: found 0", [](gdn_config& c) { c.key_heads = 0; }},
      {"value_heads: found 1026", [](gdn_config& c) { c.value_heads = 1026; }},
      {"value_heads: found 3, expected a multiple", [](gdn_config& c) { c.value_heads = 3; }},
      {"key_dim: found 513", [](gdn_config& c) { c.key_dim = 513; }},
      {"value_dim: found -1", [](gdn_config& c) { c.value_dim = -1; }},
      {"conv_width: found 17", [](gdn_config& c) { c.conv_width = 17; }},
      {"device: found 4", [](gdn_config& c) { c.device = 4; }},
      {"gate: found 3, expected log, softplus or bounded", [](gdn_config& c) { c.gate = 3; }},
      {"scale: found inf", [](gdn_config& c) { c.scale = INFINITY; }},
      {"norm_eps: found nan", [](gdn_config& c) { c.norm_eps = NAN; }},
      {"config.struct_size: found 0", [](gdn_config& c) { c = {}; }},
  };
  for (const auto& [message, spoil] : cases) {
    gdnkit::Config config = small_config();
    spoil(config);
    EXPECT_EQ(create(config), GDN_INVALID_ARGUMENT) << message;
    EXPECT_TRUE(error_has(message)) << gdn_last_error();
  }
  EXPECT_EQ(create(Rig(1024, 1024, 512, 512).config), GDN_OK);
}

TEST(Kernels, EachCanBeForcedOrSaysWhyNot) {
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    gdnkit::Config config = small_config();
    config.device = kernel.device;
    config.kernel = kernel.name;
    if (kernel.available == 0) {
      EXPECT_EQ(create(config), GDN_UNAVAILABLE);
      EXPECT_TRUE(kernel.reason[0] != '\0' && error_has(kernel.reason)) << kernel.name;
      continue;
    }
    EXPECT_EQ(create(config), GDN_OK) << kernel.name;  // a matrix unit too, in precise
    force(config, kernel.name);
    for (const int64_t length : {int64_t{0}, int64_t{1}, INT64_MAX}) {
      EXPECT_EQ(kernel_for(config, length), kernel.name);
    }
    config.precision = GDN_PRECISION_REPRODUCIBLE;
    EXPECT_EQ(create(config), kernel.algorithm[0] == 'c' ? GDN_UNSUPPORTED : GDN_OK) << kernel.name;
  }
}

TEST(Kernels, LengthPicksTheAlgorithmAndTheReasonIsGiven) {
  gdnkit::Config config = Rig(16, 32, 128, 128).config;
  const gdnkit::KernelInfo decode = gdnkit::Plan(config).kernel_for(1);
  const gdnkit::KernelInfo prefill = gdnkit::Plan(config).kernel_for(2048);
  config.precision = GDN_PRECISION_REPRODUCIBLE;
  const gdnkit::KernelInfo reproducible = gdnkit::Plan(config).kernel_for(2048);
  EXPECT_STREQ(decode.algorithm, "recurrent");
  EXPECT_STREQ(prefill.algorithm, "chunked");
  EXPECT_STREQ(reproducible.name, decode.name);
  EXPECT_NE(std::strstr(decode.reason, "short"), nullptr);
  EXPECT_NE(std::strstr(prefill.reason, "long"), nullptr);
  EXPECT_NE(std::strstr(reproducible.reason, "reproducible"), nullptr);
}

TEST(Kernels, EachOperationHasItsOwnChoice) {
  const gdnkit::Plan plan(small_config());
  EXPECT_STREQ(plan.kernel_for_operation(GDN_OPERATION_VERIFY, 100, true).algorithm, "chunked");
  const gdnkit::KernelInfo commit = plan.kernel_for_operation(GDN_OPERATION_COMMIT, 100, false);
  EXPECT_STREQ(commit.algorithm, "recurrent");
  EXPECT_NE(std::strstr(commit.reason, "operation"), nullptr);
  gdnkit::KernelInfo info;
  EXPECT_EQ(gdn_kernel_for_operation(plan.get(), 7, 1, 0, &info), GDN_INVALID_ARGUMENT);
  EXPECT_TRUE(error_has("operation: found 7"));
  EXPECT_EQ(gdn_kernel_for_operation(plan.get(), 0, 1, 2, &info), GDN_INVALID_ARGUMENT);
  EXPECT_TRUE(error_has("tree: found 2"));
}

TEST(Kernels, TheVariableForcesOneUnlessTheConfigDoes) {
  gdnkit::Config config = small_config();
  const std::string best = kernel_for(config, 1);
  {
    const KernelVariable empty("");
    EXPECT_EQ(kernel_for(config, 1), best);
  }
  const KernelVariable variable("reference");
  EXPECT_EQ(kernel_for(config, 1), "reference");
  EXPECT_STREQ(gdnkit::Plan(config).kernel_for(1).reason, "forced by GDNKIT_KERNEL");
  EXPECT_EQ(kernel_for(config.set("kernel", best), 1), best);
}

TEST(Kernels, AnUnknownNameInTheVariableIsAlwaysAnError) {
  for (const char* value : {"tomato", "10", "ref", "Reference"}) {
    const KernelVariable variable(value);
    EXPECT_EQ(create(small_config().set("kernel", "reference")), GDN_INVALID_ARGUMENT);
    EXPECT_EQ(create(small_config()), GDN_INVALID_ARGUMENT);
    EXPECT_TRUE(error_has(std::string("GDNKIT_KERNEL: found \"") + value));
    for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) EXPECT_TRUE(error_has(kernel.name));
  }
}

// The library under test is the one that is installed, which has no emulator.
TEST(Kernels, AnotherDeviceIgnoresTheVariableButNotTheConfig) {
  const KernelVariable variable("reference");
  gdnkit::Config config = small_config().set("device", "emulator");
  EXPECT_EQ(create(config), GDN_UNAVAILABLE);
  EXPECT_TRUE(error_has("device: emulator is unavailable: this library does not hold"));
  EXPECT_EQ(create(config.set("kernel", "reference")), GDN_UNSUPPORTED);
}

TEST(Sizes, HostileLimitsAreRefused) {
  const gdnkit::Plan plan(Rig(1024, 1024, 512, 512).config);
  size_t bytes = 0;
  for (int64_t gdn_limits::*field : {&gdn_limits::sequences, &gdn_limits::snapshots}) {
    for (const int64_t value : {int64_t{-1}, INT64_MAX}) {
      gdnkit::Limits limits;
      limits.*field = value;
      EXPECT_EQ(gdn_workspace_size(plan.get(), &limits, &bytes), GDN_INVALID_ARGUMENT);
    }
  }
  gdnkit::Limits limits;
  const size_t for_no_tokens = plan.workspace_size(limits);
  limits.tokens = INT64_MAX;
  EXPECT_EQ(plan.workspace_size(limits), for_no_tokens);
  EXPECT_EQ(gdn_journal_size(plan.get(), &limits, &bytes), GDN_INVALID_ARGUMENT);
  EXPECT_EQ(bytes, 0U);
}

TEST(Sizes, ThreadsBeyondTheWorkNeedNoScratch) {
  const gdnkit::Plan plan(small_config());  // four heads of one block of columns
  gdnkit::Limits limits;
  limits.threads = 5;
  const size_t for_five = plan.workspace_size(limits);
  limits.threads = GDN_MAX_THREADS;
  EXPECT_LT(plan.workspace_size(limits), for_five * 3 / 2);
}

TEST(Sizes, CoverOnlyRaisesLimits) {
  gdnkit::Limits limits;
  limits.threads = 5;
  limits.sequences = 9;
  EXPECT_EQ(limits.cover(plain_rig().call).drafts, 0);
  limits.cover(full_rig().call).cover(gdnkit::Call());
  EXPECT_EQ(
      (Shape{limits.tokens, limits.sequences, limits.snapshots, limits.threads, limits.drafts}),
      (Shape{7, 9, 2, 5, 1}));
}

TEST(Sizes, CoverRaisesABoundOnLengthsAndSetsNone) {
  Rig rig = plain_rig();
  gdnkit::Limits unbounded, bounded;
  bounded.max_seqlen = 1;
  rig.call.max_seqlen = 4;
  EXPECT_EQ(unbounded.cover(rig.call).max_seqlen, 0);
  EXPECT_EQ(bounded.cover(rig.call).max_seqlen, 4);
  rig.call.max_seqlen = 0;
  EXPECT_EQ(bounded.cover(rig.call).max_seqlen, 7);
}

TEST(Sizes, TheJournalIsFortyTimesSmallerThanAStatePerNode) {
  gdnkit::Limits limits;
  limits.tokens = 16;
  const size_t states = size_t{16} * 32 * 128 * 128 * sizeof(float);
  EXPECT_LE(gdnkit::Plan(Rig(16, 32, 128, 128).config).journal_size(limits) * 40, states);
}

// Exactly `size` bytes on the heap, so that a sanitizer sees any access past them.
template <class Struct>
Bytes cut(Struct whole, size_t size) {
  whole.struct_size = size;
  const auto* bytes = reinterpret_cast<const unsigned char*>(&whole);
  return {bytes, bytes + size};
}

TEST(Versions, FieldsThatAnOlderStructLacksTakeTheirDefaults) {
  Rig current = plain_rig();
  current.context.threads = 0;
  ASSERT_EQ(current.prepare().perform(gdn_run), GDN_OK);

  Rig old = plain_rig();
  old.context.threads = 0;
  old.prepare();
  Bytes config = cut<gdn_config>(old.config, offsetof(gdn_config, device));
  const Bytes call = cut<gdn_call>(old.call, offsetof(gdn_call, snapshot_at));
  const Bytes context = cut<gdn_context>(old.context, offsetof(gdn_context, threads));
  auto* old_config = reinterpret_cast<gdn_config*>(config.data());
  EXPECT_EQ(gdn_config_set(old_config, "key_dim", "8"), GDN_OK);
  EXPECT_EQ(gdn_config_set(old_config, "scale", "1"), GDN_INVALID_ARGUMENT);
  gdn_plan* plan = nullptr;
  ASSERT_EQ(gdn_plan_create(old_config, &plan), GDN_OK);
  EXPECT_EQ(gdn_run(plan, reinterpret_cast<const gdn_call*>(call.data()),
                    reinterpret_cast<const gdn_context*>(context.data())),
            GDN_OK);
  gdn_plan_destroy(plan);
  EXPECT_TRUE(old.memory() == current.memory());
}

TEST(Versions, NothingIsWrittenPastAnOlderStruct) {
  gdn_kernel_info info{};
  info.device = 77;
  gdn_kernel_info_init(&info, offsetof(gdn_kernel_info, device));
  ASSERT_EQ(gdn_kernel_at(0, &info), GDN_OK);
  EXPECT_STRNE(info.name, "");
  EXPECT_EQ(info.device, 77);
  EXPECT_EQ(gdn_kernel_at(gdn_kernel_count(), &info), GDN_INVALID_ARGUMENT);
}

TEST(Versions, ANewerStructServesUntilItSetsAnUnknownField) {
  struct {
    gdn_config config;
    int64_t added;
  } newer{{}, 1};
  gdn_config_init(&newer.config, sizeof newer);
  newer.config.key_heads = newer.config.value_heads = 1;
  newer.config.key_dim = newer.config.value_dim = 1;
  EXPECT_EQ(create(newer.config), GDN_OK);
  newer.added = 1;
  EXPECT_EQ(create(newer.config), GDN_INVALID_ARGUMENT);
  EXPECT_TRUE(error_has("config: found a field set at byte"));
}

TEST(Versions, TheLibraryIsTheHeadersVersion) {
  EXPECT_EQ(gdn_version(), std::to_string(GDN_VERSION_MAJOR) + "." +
                               std::to_string(GDN_VERSION_MINOR) + "." +
                               std::to_string(GDN_VERSION_PATCH));
}

}  // namespace
}  // namespace api_test
