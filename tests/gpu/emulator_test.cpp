// The emulator is only worth something if it notices the mistakes that a GPU would punish.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <set>

#include "gpu/emulator/machine.hpp"
#include "gpu/platform/emulator.hpp"
#include "tuned.hpp"

namespace tests {
namespace {

namespace gpu = gdn::gpu;
namespace emulator = gdn::gpu::emulator;
using gpu::Block;

// Whether `body` returns true. It runs in a child process, since it may well crash or hang.
bool survives(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child == 0) {
    const rlimit no_core = {0, 0};
    const rlimit cpu_seconds = {60, 60};
    setrlimit(RLIMIT_CORE, &no_core);
    setrlimit(RLIMIT_CPU, &cpu_seconds);
    close(STDERR_FILENO);
    try {
      _exit(body() ? 0 : 1);
    } catch (...) {
      _exit(1);
    }
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

struct Workload {
  Settings settings;
  std::string tuning;
  Case c;
  Tensors expected;

  Workload(const char* kernel, const Recipe& recipe, const char* tuned_with = "")
      : tuning(tuned_with), c(generate(recipe)), expected(answers(c)) {
    settings.kernel = kernel;
    settings.placement.guarded = true;
  }

  [[nodiscard]] bool passes() const {
    const Tuned tuned(tuning);
    for (const Verdict& verdict : judge(c, compute(c, settings), expected)) {
      if (!verdict.ok()) return false;
    }
    return true;
  }
};

// Between them they reach every barrier outside the checks of indices.
std::vector<Workload> workloads() {
  Recipe wide_group{.value_heads = 6, .key_dim = 16, .value_dim = 16, .lengths = {70}};
  wide_group.options["conv_width"] = "3";
  Recipe single_stage{.key_dim = 72, .value_dim = 16, .lengths = {40}};
  single_stage.per_channel_gate = true;
  Recipe tree{.key_dim = 72, .value_dim = 64, .lengths = {24}};
  tree.tree = Tree::kDeep;
  tree.last_accepted = {23};
  tree.options["conv_width"] = "2";
  const Recipe with_output_warps{.value_dim = 32, .lengths = {70}};
  const Recipe split{.key_dim = 40, .value_dim = 8, .lengths = {130}};
  return {{"emulator-nvidia-chunked", wide_group},
          {"emulator-cdna-chunked", single_stage},
          {"emulator-nvidia-chunked", with_output_warps, "scanning_warps=1"},
          {"emulator-nvidia-chunked", split, kShortSegments},
          {"emulator-nvidia-recurrent", tree}};
}

PLAIN_TEST(emulator_machine, removing_any_barrier_shows) {
  const auto site = [](const char* file, int line) { return file + (":" + std::to_string(line)); };
  const std::vector<Workload> all = workloads();
  std::map<std::string, std::set<const Workload*>> users;
  for (const Workload& workload : all) {
    emulator::filter_barriers([&](const char* file, int line) {
      if (!std::string_view(file).ends_with("check.hpp")) users[site(file, line)].insert(&workload);
      return true;
    });
    const bool passes = workload.passes();
    emulator::filter_barriers(nullptr);
    expect(passes && survives([&] { return workload.passes(); }), "it fails with every barrier");
  }
  expect(users.size() >= 25, "only " + std::to_string(users.size()) + " barriers were reached");

  for (const auto& barrier : users) {
    const bool unnoticed = survives([&] {
      emulator::filter_barriers(
          [&](const char* file, int line) { return site(file, line) != barrier.first; });
      for (const Workload* workload : barrier.second) {
        if (!workload->passes() || !workload->passes()) return false;
      }
      return true;
    });
    expect(!unnoticed, "nothing goes wrong without the barrier at " + barrier.first);
  }
}

// Barriers stand for time: there are two for each path, and two for every few steps along it.
PLAIN_TEST(emulator_machine, a_deep_tree_takes_steps_in_proportion_to_its_nodes) {
  const auto barriers = [](int64_t nodes, int64_t (*parent_of)(int64_t)) {
    Case c = generate({.key_dim = 4, .value_dim = 4, .lengths = {nodes}, .tree = Tree::kChain});
    for (int64_t t = 1; t < nodes; ++t) c.inputs["parent_ids"].set_index(t, parent_of(t));
    int64_t count = 0;
    emulator::filter_barriers([&](const char*, int) { return ++count > 0; });
    Settings settings;
    settings.kernel = "emulator-nvidia-recurrent";
    compute(c, settings);
    emulator::filter_barriers(nullptr);
    return count;
  };
  for (const auto parent_of :
       {+[](int64_t t) { return t - 1; },               // a chain
        +[](int64_t t) { return t - 2; },               // two, interleaved
        +[](int64_t t) { return (t - 1) / 2 * 2; }}) {  // a leaf on each node
    const int64_t small = barriers(102, parent_of);
    const int64_t large = barriers(1020, parent_of);
    expect(large <= 11 * small,
           std::to_string(large) + " barriers against " + std::to_string(small));
  }
}

std::string verdict(void (*kernel)(const void*, const Block&), gpu::Grid grid = {1, 64, 64}) {
  const gpu::DeviceTraits device = {32, 1, 1024, 10, true};
  const char* error = emulator::run_grid(device, grid, 128, {kernel, nullptr, 0});
  return error != nullptr ? error : "accepted";
}

void expect_verdict(const std::string& found, const char* words, Where where = Where()) {
  expect(found.find(words) != std::string::npos, "found: " + found, where);
}

PLAIN_TEST(emulator_machine, a_launch_beyond_the_limits_is_refused) {
  const auto idle = [](const void*, const Block&) {};
  expect_verdict(verdict(idle, {10, 128, 1024}), "accepted");
  expect_verdict(verdict(idle, {11, 128, 1024}), "number of blocks");
  expect_verdict(verdict(idle, {10, 160, 1024}), "number of threads");
  expect_verdict(verdict(idle, {10, 48, 1024}), "number of threads");
  expect_verdict(verdict(idle, {10, 128, 1025}), "shared memory");
}

PLAIN_TEST(emulator_machine, divergence_and_misalignment_are_faults) {
  expect_verdict(verdict([](const void*, const Block& block) {
                   if (block.thread < 32) emulator::barrier();
                 }),
                 "barrier");
  expect_verdict(verdict([](const void*, const Block& block) {
                   if (block.thread != 5) emulator::shuffle_xor(gpu::Floats<1>{}, 1);
                 }),
                 "only some lanes");
  expect_verdict(
      verdict([](const void*, const Block& block) { emulator::warp_uniform(block.thread / 16); }),
      "uniform");
  expect_verdict(verdict([](const void*, const Block& block) {
                   emulator::load_vector<gpu::Floats<4>>(block.shared + 8);
                 }),
                 "misaligned");
  expect_verdict(verdict([](const void*, const Block& block) {
                   emulator::wmma_rdna3({static_cast<uint32_t>(block.thread)}, {}, {});
                 }),
                 "half waves");
}

PLAIN_TEST(emulator_machine, shared_memory_is_poison_until_a_copy_is_awaited) {
  const auto kernel = [](const void*, const Block& block) {
    alignas(16) static const float kSource[4] = {1, 2, 3, 4};
    if (block.thread != 0) return;
    auto& first = block.shared_as<float>();
    if (!std::isnan(first)) emulator::fault("not poisoned at the start");
    first = 0;
    emulator::start_copy(&first, kSource);
    emulator::close_copy_group();
    emulator::await_copies<1>();
    if (!std::isnan(first)) emulator::fault("not poisoned during the copy");
    emulator::await_copies<0>();
    if (first != 1) emulator::fault("not copied");
  };
  expect_verdict(verdict(kernel, {2, 32, 16}), "accepted");
  const auto overrun = [](const void*, const Block& block) { block.shared[64] = {}; };
  expect(!survives([&] { return verdict(overrun) == "accepted"; }), "an overrun went unnoticed");
}

PLAIN_TEST(emulator_machine, fp16_conversions_agree_with_the_harness) {
  int mismatches = 0;
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const float x = widen(bits, GDN_F16);
    if (std::isnan(x)) continue;
    const float tie = (x + widen(bits + 1, GDN_F16)) / 2;
    if (emulator::from_f16(bits) != x || emulator::to_f16(x) != bits ||
        (!std::isnan(tie) && emulator::to_f16(tie) != narrow(tie, GDN_F16))) {
      ++mismatches;
    }
  }
  expect(mismatches == 0, std::to_string(mismatches) + " numbers differ");
}

}  // namespace
}  // namespace tests
