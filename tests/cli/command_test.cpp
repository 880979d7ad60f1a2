// gdnkit info, run, check and demo
#include "command.hpp"

#include <cmath>

#include "harness/cases/generator.hpp"
#include "harness/runner/metric.hpp"

namespace testing_cli {
namespace {

using harness::Tensor;
using harness::TensorFile;

constexpr const char* kCase = "cases/tree_snapshots.safetensors";

TEST_F(Command, HelpsAndRefusesBadUsage) {
  for (const std::string name : {"", "info", "run", "check", "bench", "demo"}) {
    const Outcome help = gdnkit(name + " --help");
    EXPECT_TRUE(help.status == 0 && help.prints("Usage: gdnkit " + name)) << help;
    EXPECT_TRUE(gdnkit(name + " --tomato").refuses("--help"));
  }
  EXPECT_EQ(gdnkit("--version").out, std::string("gdnkit ") + gdn_version() + "\n");
  EXPECT_TRUE(gdnkit("").refuses("Usage"));
  EXPECT_TRUE(gdnkit("tomato").refuses("tomato"));
  EXPECT_TRUE(gdnkit("info >/dev/full").refuses("standard output"));
}

TEST_F(Command, WritesToAPipeOrThroughALink) {
  const std::string command = std::string("run ") + kCase;
  const harness::Tensors expected = run(kCase).tensors;
  const std::string bytes = read("out");
  for (const char* rest : {" -o /dev/stdout", " -o /dev/stdout | cat", " -o /dev/stdout 2>&1 | cat",
                           " -o /dev/fd/3 3>&1 >/dev/null | cat"}) {
    EXPECT_TRUE(gdnkit(command + rest).out == bytes) << rest;
  }
  EXPECT_TRUE(gdnkit(command + " -o /dev/stderr").err == bytes);
  EXPECT_TRUE(
      gdnkit(command + " -o /dev/fd/3 >/dev/null && cat <&3", "exec 3<>gone && rm gone &&").out ==
      bytes);

  namespace fs = std::filesystem;
  fs::create_directory(path("links"));
  fs::create_symlink("second", path("links/first"));
  fs::create_symlink("../target", path("links/second"));
  EXPECT_EQ(gdnkit(command + " -o links/first").status, 0);
  EXPECT_TRUE(fs::is_symlink(path("links/first")) && fs::is_symlink(path("links/second")));
  EXPECT_TRUE(load("target").tensors == expected);
  fs::create_symlink("loop", path("loop"));
  fs::create_symlink("missing/file", path("astray"));
  for (const char* link : {"loop", "astray"}) {
    EXPECT_TRUE(gdnkit(command + " -o " + link).refuses(std::string("cannot write ") + link));
    EXPECT_TRUE(fs::is_symlink(path(link)));
  }
}

TEST_F(Command, AWrongTypeIsNamedAsTheFileHasIt) {
  const auto retyped = [&](const char* tensor, gdn_dtype dtype, const char* from, const char* to,
                           bool widens) {
    TensorFile file = load(kCase);
    file.tensors[tensor] = Tensor(dtype, {1});
    std::string bytes = harness::serialize(file);
    const size_t entry = bytes.find('"' + std::string(tensor) + '"');
    bytes.replace(bytes.find(from, entry), 5, to);
    if (!widens) bytes.replace(bytes.find("[1]", entry), 3, "[4]");
    write("typed", bytes);
  };
  retyped("beta", GDN_I32, "\"I32\"", "\"U8\" ", false);
  expect_refusal("typed", "beta has type u8");
  retyped("parent_ids", GDN_I64, "\"I64\"", "\"F64\"", true);
  expect_refusal("typed", "parent_ids has type f64");
  retyped("o", GDN_I32, "\"I32\"", "\"U32\"", true);
  EXPECT_TRUE(gdnkit(std::string("check ") + kCase + " --against typed").refuses("o has type u32"));
}

TEST_F(Command, TakesAPaddedCaseWhoseLastDraftIsInfinite) {
  harness::Recipe recipe{.key_dim = 16, .value_dim = 16, .lengths = {2, 16, 0}};
  recipe.options["gated_norm"] = "true";
  recipe.last_accepted = {1, 3, -1};
  recipe.padding = 2;
  harness::Case c = harness::generate(recipe);
  c.inputs["v"].set(17 * 16, INFINITY);
  save("padded", {c.inputs, c.options});
  EXPECT_TRUE(run("padded").tensors.at("o").rows(18, 2) == Tensor(GDN_F32, {2, 1, 16}));
  for (const char* arguments : {"check padded", "check padded --against out"}) {
    const Outcome outcome = gdnkit(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome;
  }

  c.inputs["snapshot_at"] = Tensor::of_indices({18});
  save("padded", {c.inputs, c.options});
  expect_refusal("padded", "snapshot_at[0] is 18");
}

TEST_F(Command, InfoListsTheRegistry) {
  const Json kernels = json("info").at("kernels");
  const Outcome table = gdnkit("info");
  ASSERT_EQ(kernels.size(), gdnkit::kernels().size());
  auto listed = kernels.begin();
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    EXPECT_EQ(listed->at("name"), kernel.name);
    EXPECT_EQ(listed->at("device"), harness::device_name(static_cast<gdn_device>(kernel.device)));
    EXPECT_EQ(listed->at("algorithm"), kernel.algorithm);
    EXPECT_EQ(listed++->at("available"), kernel.available != 0);
    EXPECT_TRUE(table.prints(kernel.name));
  }
}

TEST_F(Command, InfoSaysWhichKernelAPromptTakesAndWhy) {
  const Json choices = json("info").at("choices");
  EXPECT_EQ(column(choices, "precision"), (Names{"precise", "fast", "reproducible"}));
  EXPECT_TRUE(column(choices, "kernel")[1].ends_with("chunked"));
  EXPECT_TRUE(gdnkit("info").prints("needs token-by-token arithmetic"));
  EXPECT_TRUE(gdnkit("info", "GDNKIT_KERNEL=portable-chunked").prints("cannot serve this plan"));
}

TEST_F(Command, RunWritesTheAnswers) {
  for (const auto& entry : std::filesystem::directory_iterator(path("cases"))) {
    const harness::Case c = harness::read_case(entry.path());
    const TensorFile out = run("cases/" + entry.path().filename().string());
    EXPECT_FALSE(out.metadata.at("kernel").empty());
    for (const auto& [name, answer] : c.expected) {
      EXPECT_EQ(out.tensors.at(name).dtype(), GDN_F32);
      EXPECT_LE(harness::worst_head_error(out.tensors.at(name), answer), c.tolerance.value_or(1e-5))
          << entry.path() << " " << name;
    }
  }
}

TEST_F(Command, AKernelImpliesItsDevice) {
  const std::string file = kCase;
  for (const gdn_device device : {GDN_DEVICE_CPU, GDN_DEVICE_EMULATOR}) {
    if (available(device).empty()) continue;
    const std::string name = device == GDN_DEVICE_CPU ? "reference" : available(device).back();
    const std::string flag = " --kernel " + name;
    EXPECT_EQ(run(file + flag).metadata["kernel"], name);
    EXPECT_EQ(run(file, "GDNKIT_KERNEL=" + name).metadata["kernel"], name);
    const std::string on_hip = file + " --device hip";
    expect_refusal(on_hip + flag, "hip");
    expect_refusal(on_hip, "GDNKIT_KERNEL", "GDNKIT_KERNEL=" + name);
  }
}

TEST_F(Command, RunTakesOptionsOverTheFiles) {
  const TensorFile grouped = run("cases/heads_grouped.safetensors");
  const TensorFile tiled = run("--set head_map=tiled cases/heads_grouped.safetensors --threads 3");
  harness::Case c = harness::read_case(path("cases/heads_grouped.safetensors"));
  c.set_option("head_map", "tiled");
  EXPECT_NE(tiled.tensors, grouped.tensors);
  EXPECT_EQ(tiled.tensors, harness::compute(c).outputs);
}

TEST_F(Command, RunRefusesBadFlags) {
  const std::string file = kCase;
  expect_refusal(file + " --kernel tomato", "reference");
  expect_refusal(file, "GDNKIT_KERNEL", "GDNKIT_KERNEL=10");
  expect_refusal(file + " --device tomato", "emulator");
  expect_refusal(file + " --precision tomato", "reproducible");
  expect_refusal(file + " --threads 0", "--threads");
  expect_refusal(file + " --set scale", "OPTION=VALUE");
  expect_refusal(file + " --set headmap=tiled", "head_map");
  expect_refusal(file + " " + file, "CASE");
  for (const gdn_device device : {GDN_DEVICE_CUDA, GDN_DEVICE_HIP}) {
    const std::string name = harness::device_name(device);
    const std::string flag = " --device " + name;
    if (available(device).empty()) expect_refusal(file + flag, name);
  }
}

TEST_F(Command, RunRefusesMalformedFiles) {
  const auto expect_named = [&](const std::string& cause, void (*spoil)(TensorFile&)) {
    TensorFile file = load(kCase);
    spoil(file);
    save("bad", file);
    expect_refusal("bad", cause);
    EXPECT_TRUE(gdnkit("check bad").refuses(cause));
  };
  expect_named("beta", [](TensorFile& f) { f.tensors.erase("beta"); });
  expect_named("k has shape", [](TensorFile& f) { f.tensors["k"] = f.tensors["k"].rows(0, 14); });
  expect_named("g has type", [](TensorFile& f) { f.tensors["g"] = Tensor(GDN_I32, {15, 2}); });
  expect_named("cu_seqlens", [](TensorFile& f) { f.tensors["cu_seqlens"].set_index(2, 99); });
  expect_named("parent_ids[3]", [](TensorFile& f) { f.tensors["parent_ids"].set_index(3, 3); });
  expect_named("snapshot_at", [](TensorFile& f) { f.tensors["snapshot_at"].set_index(0, 15); });
  expect_named("A_log", [](TensorFile& f) { f.metadata["gate"] = "softplus"; });
  expect_named("head_map", [](TensorFile& f) { f.metadata["head_map"] = "tomato"; });
  expect_named("qk_l2norm", [](TensorFile& f) { f.metadata["qk_l2nrom"] = "true"; });
  expect_named("head-first", [](TensorFile& f) {
    for (const char* name : {"q", "k", "v"}) {
      const harness::Shape shape = f.tensors[name].shape();
      f.tensors[name].reshape({1, shape[1], shape[0], shape[2]});
    }
  });

  const std::string whole = read(kCase);
  for (const auto& [bytes, cause] :
       std::map<std::string, std::string>{{"", "empty"},
                                          {whole.substr(0, whole.size() - 1), "truncated"},
                                          {"\xff\xff\xff\xff\xff\xff\xff\x7f{}", "header"},
                                          {"PK\x03\x04 archive/data.pkl", ".pt"},
                                          {"PK\x03\x04 q.npy", ".npz"}}) {
    write("bad", bytes);
    expect_refusal("bad", cause);
  }
  expect_refusal("absent", "absent");
}

TEST_F(Command, RunLosesNothingWhenItCannotWrite) {
  expect_refusal(kCase, "cannot write", "ulimit -f 4;");
  write("case", read(kCase));
  EXPECT_TRUE(gdnkit("run case -o absent/out").refuses("absent/out"));
  EXPECT_TRUE(gdnkit("run case -o ./case").refuses("the case itself"));
  EXPECT_EQ(read("case"), read(kCase));
}

TEST_F(Command, RunTakesFilesAsPeopleDumpThem) {
  TensorFile clean = load(kCase);
  clean.metadata["qk_l2norm"] = "true";
  save("clean", clean);

  const std::map<std::string, std::string> renamed = {{"q", "query"}, {"k", "key"}, {"v", "value"}};
  Json header = {{"__metadata__", {{"qk_l2norm", "True"}, {"format", "pt"}, {"layer", "3"}}}};
  std::string data;
  for (const auto& [name, tensor] : clean.tensors) {
    const bool indices = harness::is_index(tensor.dtype());
    harness::Shape shape = tensor.shape();
    if (harness::is_per_token(name)) shape.insert(shape.begin(), 1);
    header[renamed.count(name) != 0 ? renamed.at(name) : name] = {
        {"dtype", indices ? "I64" : "F64"},
        {"shape", shape},
        {"data_offsets", {data.size(), data.size() + 8 * tensor.size()}}};
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      const std::int64_t bits =
          indices ? tensor.index(i) : std::bit_cast<std::int64_t>(double{tensor.at(i)});
      data.append(reinterpret_cast<const char*>(&bits), 8);
    }
  }
  const std::uint64_t length = header.dump().size();
  write("dump", std::string(reinterpret_cast<const char*>(&length), 8) + header.dump() + data);
  EXPECT_EQ(run("dump").tensors, run("clean").tensors);
}

TEST_F(Command, CheckRunsEveryKernelOnTheBuiltInSet) {
  const Names checked = column(json("check").at("results"), "kernel");
  for (const gdn_device device : {GDN_DEVICE_CPU, GDN_DEVICE_EMULATOR}) {
    for (const std::string& name : available(device)) {
      EXPECT_GT(std::count(checked.begin(), checked.end(), name), 0) << name;
    }
  }
}

TEST_F(Command, CheckFailsOnAWrongAnswerOfALayer) {
  harness::Recipe recipe = harness::models().front().layer_recipe();
  recipe.key_heads = recipe.value_heads = 2;
  recipe.lengths = {5, 2};
  harness::Case c = harness::generate(recipe);
  harness::write_case(path("layer"), c);
  const Outcome right = gdnkit("check --device cpu layer");
  EXPECT_TRUE(right.status == 0 && right.prints("passed")) << right;

  c.expected = run("layer").tensors;
  c.expected.at("final_history").set(0, 9);
  harness::write_case(path("wrong"), c);
  const Outcome wrong = gdnkit("check --device cpu wrong layer");
  EXPECT_TRUE(wrong.status == 1 && wrong.prints("FAILED: final_history")) << wrong;
  const Json report = json("check --kernel reference wrong", 1);
  EXPECT_EQ(report.at("ok"), false);
  EXPECT_EQ(column(report.at("results"), "kernel"), Names{"reference"});
}

TEST_F(Command, AToleranceIsABoundInEveryPrecision) {
  const std::string check = std::string("check --kernel reference --precision fast ") + kCase;
  EXPECT_EQ(gdnkit(check + " --tolerance 1e-3").status, 0);
  EXPECT_EQ(gdnkit(check + " --tolerance 1e-3 --set scale=1").status, 1);
  EXPECT_TRUE(gdnkit("check --kernel reference --precision fast cases/repeated_keys.safetensors")
                  .prints("finite"));
}

TEST_F(Command, AKernelFaultHasAnExitStatusOfItsOwn) {
  if (available(GDN_DEVICE_EMULATOR).empty()) GTEST_SKIP() << "built without the emulator";
  const std::string fault = "GDNKIT_EMULATOR_FAULT=1";
  for (const std::string& command :
       {std::string("check ") + kCase, std::string("run -o out ") + kCase,
        std::string("bench --workload decode")}) {
    const Outcome outcome = gdnkit(command + " --device emulator", fault);
    EXPECT_TRUE(outcome.status == 3 && outcome.err.find("faulted") != std::string::npos) << outcome;
  }
  EXPECT_EQ(files(), Names{});
  EXPECT_EQ(gdnkit(std::string("check --device cpu ") + kCase, fault).status, 0);
  for (const gdn_device device : {GDN_DEVICE_CUDA, GDN_DEVICE_HIP}) {
    if (!available(device).empty()) continue;
    EXPECT_TRUE(gdnkit(std::string("check --device ") + harness::device_name(device), fault)
                    .refuses("unavailable"));
  }
}

TEST_F(Command, DemoChecksEachStep) {
  const Outcome demo = gdnkit("demo");
  EXPECT_EQ(demo.status, 0) << demo;
  for (const char* step :
       {"prefill", "checkpoint", "verify", "commit", "decode", "int16", "agrees"}) {
    EXPECT_TRUE(demo.prints(step)) << demo;
  }
}

}  // namespace
}  // namespace testing_cli
