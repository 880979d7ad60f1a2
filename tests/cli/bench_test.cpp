// gdnkit bench
#include <cmath>

#include "command.hpp"

namespace testing_cli {
namespace {

TEST_F(Command, BenchComparesAKernelForFastWithTheChoiceForPrecise) {
  const Names kernels = available(GDN_DEVICE_CPU);
  if (kernels.back() != "amx-model-chunked") GTEST_SKIP() << "the model needs AVX-512";
  const Json results = json(
                           "bench --kernel amx-model-chunked --workload prefill-fast --tokens 8 "
                           "--threads 1 --seconds 0.01 --set key_heads=1 --set value_heads=1")
                           .at("results");
  EXPECT_EQ(column(results, "kernel"), Names{"amx-model-chunked"});
}

TEST_F(Command, BenchStatesEachWorkloadAgainstItsLimit) {
  const Json report = json(std::string("bench --threads 2 --tokens 24") + kSmallBench);
  std::map<std::string, Json> results;
  for (const Json& result : report.at("results")) results[result.at("workload")] = result;
  for (const std::string name :
       {"prefill", "prefill-kda", "prefill-reproducible", "prefill-snapshots", "decode",
        "verify-tree", "layer-prefill", "layer-decode"}) {
    const Json& result = results.at(name);
    const double state = 128 * 128;
    const double limit_ns = name.ends_with("decode")
                                ? 2 * 4 * state / report.at("memory_gb_s").get<double>()
                                : 2 * 3 * state / report.at("peak_gflops").get<double>();
    const double ns = 1e3 * result.at("us_per_token_head").get<double>();
    EXPECT_NEAR(result.at("fraction_of_limit").get<double>() * ns / limit_ns, 1, 1e-9) << name;
    EXPECT_EQ(result.at("threads"), 2);
    EXPECT_FALSE(result.contains("launches"));
    EXPECT_NE(result.at("kernel"), "");
  }
  EXPECT_EQ(results.at("backward").at("baseline"), "prefill");
  const Json& tree = results.at("verify-tree");
  EXPECT_EQ(tree.at("tokens"), 16);
  EXPECT_GE(tree.at("state_per_node_bytes"), 40 * tree.at("journal_bytes").get<int>());
}

TEST_F(Command, BenchTimesOnlyWhatIsAskedFor) {
  const std::string arguments =
      std::string("bench --workload layer-decode --model olmo-hybrid --tokens 1,3 --batch 2") +
      " --states hot --dtype f16 --kernel reference --threads 1" + kSmallBench;
  const Json report = json(arguments);
  EXPECT_EQ(report.at("value_dim"), 192);
  EXPECT_EQ(column(report.at("results"), "workload"), Names(2, "layer-decode"));
  const Json& result = report.at("results").back();
  EXPECT_EQ(result.at("kernel"), "reference");
  EXPECT_EQ(result.at("dtype"), "f16");
  EXPECT_EQ(result.at("states"), "hot");
  EXPECT_DOUBLE_EQ(result.at("us_per_call"),
                   2 * 3 * 2 * result.at("us_per_token_head").get<double>());
  EXPECT_TRUE(gdnkit(arguments).prints("2 x 3"));
}

TEST_F(Command, BenchComparesCompactPoolsWithPlainOnes) {
  const std::string bench = std::string("bench --threads 1") + kSmallBench;
  const Json results =
      json(bench + " --workload decode,decode-bf16,decode-compact,verify-compact").at("results");
  const auto ratio = [&](int row, const char* key) {
    return results[row].at(key).get<double>() / results[0].at(key).get<double>();
  };
  EXPECT_EQ(ratio(1, "state_traffic_bytes"), 0.5);
  EXPECT_NEAR(ratio(2, "slot_bytes"), 0.64, 0.01);
  EXPECT_NEAR(ratio(2, "state_traffic_bytes"), 0.32, 0.01);
  EXPECT_EQ(results[2].at("baseline"), "decode");
  EXPECT_EQ(results[3].at("baseline"), "verify-chain");
  EXPECT_EQ(results[3].at("tokens"), 4);
  EXPECT_TRUE(gdnkit(bench + " --workload decode-deferred --states hot").prints("x decode"));
  EXPECT_TRUE(gdnkit(bench + " --workload decode-compact --precision reproducible")
                  .refuses("reproducible"));
}

TEST_F(Command, BenchRefusesBadRequests) {
  EXPECT_TRUE(gdnkit("bench --workload tomato").refuses("verify-tree"));
  EXPECT_TRUE(gdnkit("bench --model tomato").refuses("kimi-linear"));
  EXPECT_TRUE(gdnkit("bench --tokens 0").refuses("--tokens"));
  EXPECT_TRUE(gdnkit("bench --tokens 1000000000000").refuses("do not fit"));
  EXPECT_TRUE(gdnkit("bench --set key_dim=513").refuses("key_dim"));
}

TEST_F(Command, BenchAndDemoRunOnTheEmulator) {
  if (available(GDN_DEVICE_EMULATOR).empty()) GTEST_SKIP() << "built without the emulator";
  const Json report = json(
      "bench --device emulator --workload verify-tree,layer-decode --seconds 0"
      " --set key_dim=64 --set value_dim=64");
  EXPECT_TRUE(report.at("peak_gflops").is_null());
  EXPECT_GT(report.at("memory_gb_s"), 0);
  EXPECT_EQ(column(report.at("results"), "dtype"), Names(2, "bf16"));
  const Outcome demo = gdnkit("demo --device emulator");
  EXPECT_EQ(demo.status, 0) << demo;
}

TEST_F(Command, BenchCountsLaunchesAndSweepsTunings) {
  if (available(GDN_DEVICE_EMULATOR).empty()) GTEST_SKIP() << "built without the emulator";
  const std::string bench = "bench --device emulator --seconds 0 --set key_dim=8 --set value_dim=8";
  const std::string sweep =
      bench + " --workload prefill --tokens 6 --tune chunked_from=4,8 --tune chunks_ahead=0,1";
  const Json results = json(sweep).at("results");
  ASSERT_EQ(column(results, "tuning"),
            (Names{"chunked_from=4,chunks_ahead=0", "chunked_from=4,chunks_ahead=1",
                   "chunked_from=8,chunks_ahead=0", "chunked_from=8,chunks_ahead=1"}));
  EXPECT_EQ(results[0].at("kernel"), "emulator-nvidia-chunked");
  EXPECT_EQ(results[2].at("kernel"), "emulator-nvidia-recurrent");
  EXPECT_GT(results[0].at("launches"), results[2].at("launches"));
  EXPECT_GT(results[2].at("launches"), 0);

  const Outcome table = gdnkit(sweep, "GDNKIT_GPU_TUNING=chunked_from=100");
  for (const char* text : {"launches", "chunked_from=8,chunks_ahead=1", "nvidia-chunked"}) {
    EXPECT_TRUE(table.prints(text)) << table;
  }

  const Json steps =
      json(bench + " --workload decode,verify-chain,tree-snapshots --batch 3").at("results");
  EXPECT_EQ(steps[1].at("tokens"), 4);
  EXPECT_GT(steps[1].at("launches"), steps[0].at("launches"));
  EXPECT_FALSE(steps[0].contains("tuning"));
}

TEST_F(Command, BenchRefusesBadTunings) {
  EXPECT_TRUE(gdnkit("bench --tune chunks_ahead=1").refuses("found the device cpu"));
  EXPECT_TRUE(gdnkit("bench --tune chunk_ahead=1").refuses("did you mean chunks_ahead"));
  EXPECT_TRUE(gdnkit("bench --tune chunks_ahead").refuses("NAME=VALUE"));
  for (const std::string values : {"1,99", "-1", "", "1,", "1x", "1,pass_kib=8"}) {
    EXPECT_TRUE(gdnkit("bench --tune chunks_ahead=" + values).refuses("expected 0 to")) << values;
  }
  EXPECT_TRUE(gdnkit("bench --tune pass_kib=1 --tune pass_kib=2").refuses("twice"));
  EXPECT_TRUE(gdnkit("bench --tune pass_kib=$(seq -s, 257)").refuses("at most 256"));
}

}  // namespace
}  // namespace testing_cli
