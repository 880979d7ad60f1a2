// The CPU nodes and the GPU launcher, judged by ggml's own op.
#include <gtest/gtest.h>
#include <malloc.h>

#include <cstring>
#include <gdnkit/gdn.hpp>
#include <thread>

#include "graph.hpp"

namespace ggml_test {
namespace {

constexpr double kCpuBound = 1e-5;
constexpr double kGpuBound = 1e-4;

using Values = std::vector<float>;

std::string name_of(const Shape& s) {
  return (testing::Message() << s.key_heads << "/" << s.value_heads << " heads of " << s.dim << ", "
                             << s.sequences << " x " << s.tokens << " tokens, K " << s.slots
                             << (s.per_channel ? ", per channel" : "")
                             << (s.permuted ? ", permuted" : "") << (s.shared_qk ? ", shared" : ""))
      .GetString();
}

std::vector<Shape> seeded_shapes(int count, std::initializer_list<int64_t> dims) {
  std::mt19937 random(7);
  const auto pick = [&](std::initializer_list<int64_t> from) {
    return from.begin()[random() % from.size()];
  };
  std::vector<Shape> shapes;
  for (int i = 0; i < count; ++i) {
    const int64_t key_heads = pick({1, 2, 3});
    shapes.push_back({pick(dims), key_heads, key_heads * pick({1, 2, 3}),
                      pick({1, 1, 2, 3, 4, 7, 16, 33, 70}), pick({1, 2, 3}), pick({1, 1, 2, 4, 8}),
                      i % 3 == 0, i % 2 == 0, i % 7 == 0});
  }
  return shapes;
}

// The result of ggml's op, with its slots in the order of `form`.
Values ggml_result(Graph& graph, const Inputs& in, const Shape& s, gdn_ggml_form form) {
  const auto native = graph.compute(graph.build(ggml_gated_delta_net, in, s.slots));
  if (form == GDN_GGML_NATIVE_FORM) return {native.begin(), native.end()};
  Values reversed(native.begin(), native.begin() + s.output_size());
  const int64_t slot = s.state_size() * s.sequences;
  for (int64_t i = 1; i <= s.slots; ++i) {
    reversed.insert(reversed.end(), native.end() - i * slot, native.end() - (i - 1) * slot);
  }
  return reversed;
}

// The per-token form from ggml's op, run one token at a time from its parent's state.
Values ggml_per_token_result(const Inputs& in, const Shape& s, const ggml_tensor* parents) {
  const int64_t row = s.dim * s.value_heads;
  const int64_t state = s.state_size();
  Values result(s.output_size() + state * s.sequences * (1 + s.tokens));
  float* finals = &result[s.output_size()];
  float* states = finals + state * s.sequences;
  for (int64_t i = 0; i < s.sequences * s.tokens; ++i) {
    const int64_t n = i / s.tokens;
    const int64_t t = i % s.tokens;
    const int64_t parent = parents != nullptr ? static_cast<int32_t*>(parents->data)[i] : t - 1;
    Graph graph(1, size_t{1} << 23);
    const auto token = [&](ggml_tensor* x) {
      return ggml_view_2d(graph.context(), x, x->ne[0], x->ne[1], x->nb[1],
                          t * x->nb[2] + n % x->ne[3] * x->nb[3]);
    };
    ggml_tensor* from =
        ggml_new_tensor_3d(graph.context(), GGML_TYPE_F32, s.dim, s.dim, s.value_heads);
    std::copy_n(parent < 0 ? &values(in.state)[n * state] : states + (i - t + parent) * state,
                state, values(from).data());
    const Inputs step{token(in.q), token(in.k), token(in.v), token(in.g), token(in.beta), from};
    const auto out = graph.compute(graph.build(ggml_gated_delta_net, step, 1));
    std::copy_n(out.data(), row, &result[i * row]);
    std::copy_n(&out[row], state, states + i * state);
    std::copy_n(&out[row], state, finals + n * state);
  }
  return result;
}

ggml_tensor* chain_node(Graph& graph, const Inputs& in, int64_t slots, gdn_ggml_form form) {
  if (form == GDN_GGML_NEWEST_FIRST) {
    return gdn_ggml_newest_first(graph.context(), in.q, in.k, in.v, in.g, in.beta, in.state, slots);
  }
  return gdn_ggml_oldest_first(graph.context(), in.q, in.k, in.v, in.g, in.beta,
                               graph.with_slot_axis(in.state, slots));
}

ggml_tensor* tree_node(Graph& graph, const Inputs& in, ggml_tensor* parents, ggml_tensor* states) {
  return gdn_ggml_per_token(graph.context(), in.q, in.k, in.v, in.g, in.beta, in.state, parents,
                            states);
}

// Outputs are far smaller than states, so each has its own measure.
void expect_close(std::span<const float> found, std::span<const float> expected, const Shape& s,
                  double bound) {
  ASSERT_EQ(found.size(), expected.size()) << name_of(s);
  const size_t outputs = s.output_size();
  EXPECT_LE(error(found.first(outputs), expected.first(outputs)), bound) << name_of(s);
  EXPECT_LE(error(found.subspan(outputs), expected.subspan(outputs)), bound) << name_of(s);
}

using RunNode = std::function<void(Graph&, ggml_tensor*)>;

// Covers states in the result and in f32 and f16 buffers, which have a spare state at their end.
void check_per_token_form(const Shape& s, const RunNode& run, const RunNode& judge, double bound) {
  for (const bool tree : {false, true}) {
    Graph graph;
    const Inputs in = graph.inputs(s);
    ggml_tensor* parents = tree ? graph.parents(s) : nullptr;
    ggml_tensor* node = tree_node(graph, in, parents, nullptr);
    Values expected = ggml_per_token_result(in, s, parents);
    if (judge) {
      judge(graph, node);
      expect_close(values(node), expected, s, kCpuBound);
      expected.assign(values(node).begin(), values(node).end());
    }
    run(graph, node);
    expect_close(values(node), expected, s, bound);

    const size_t head = s.output_size() + s.state_size() * s.sequences;
    expected.resize(expected.size() + s.state_size(), NAN);
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16}) {
      const auto size = static_cast<int64_t>(expected.size() - head);
      ggml_tensor* buffer = Graph::poisoned(ggml_new_tensor_1d(graph.context(), type, size));
      node = tree_node(graph, in, parents, buffer);
      run(graph, node);
      expect_close(values(node), std::span(expected).first(head), s, bound);
      const auto states = graph.compute(ggml_cast(graph.context(), buffer, GGML_TYPE_F32));
      EXPECT_LE(error(states, std::span(expected).subspan(head)),
                bound + (type == GGML_TYPE_F16 ? 0x1p-11 : 0))
          << name_of(s);
    }
  }
}

class ForcedKernel {
 public:
  explicit ForcedKernel(const char* name) { setenv("GDNKIT_KERNEL", name, 1); }
  ~ForcedKernel() { unsetenv("GDNKIT_KERNEL"); }
};

bool serves_precise(const gdnkit::KernelInfo& kernel) {
  gdnkit::Config config;
  config.key_heads = config.value_heads = config.key_dim = config.value_dim = 1;
  config.device = kernel.device;
  config.kernel = kernel.name;
  gdn_plan* plan = nullptr;
  const bool serves = gdn_plan_create(&config, &plan) == GDN_OK;
  gdn_plan_destroy(plan);
  return serves;
}

std::vector<const char*> kernels_of(gdn_device device) {
  std::vector<const char*> names;
  for (const auto& kernel : gdnkit::kernels()) {
    if (kernel.device == device && serves_precise(kernel)) names.push_back(kernel.name);
  }
  return names;
}

bool last_error_has(const char* part) {
  return std::strstr(gdn_ggml_last_error(), part) != nullptr;
}

TEST(Adapter, ReplacesTheOpOverItsShapes) {
  std::vector<Shape> shapes = seeded_shapes(150, {1, 7, 16, 32, 64, 128});
  shapes.push_back({128, 16, 32, 64, 1, 4});
  shapes.push_back({512, 1, 2, 9, 1, 2});
  shapes.push_back({64, 2, 2, 512, 2, 3});
  int threads = 0;
  for (const Shape& s : shapes) {
    Graph graph;
    const Inputs in = graph.inputs(s);
    ggml_tensor* node = graph.build(gdn_ggml_gated_delta_net, in, s.slots);
    ASSERT_NE(node, nullptr) << gdn_ggml_last_error();
    EXPECT_TRUE(ggml_are_same_shape(node, graph.build(ggml_gated_delta_net, in, s.slots)));
    expect_close(graph.compute(node, 1 + threads++ % 3),
                 ggml_result(graph, in, s, GDN_GGML_NATIVE_FORM), s, kCpuBound);
  }
}

TEST(Adapter, GivesBothOrdersOnEveryKernel) {
  for (const char* kernel : kernels_of(GDN_DEVICE_CPU)) {
    SCOPED_TRACE(kernel);
    const ForcedKernel forced(kernel);
    for (const Shape& s : seeded_shapes(16, {7, 32})) {
      for (const auto form : {GDN_GGML_NEWEST_FIRST, GDN_GGML_OLDEST_FIRST}) {
        Graph graph;
        const Inputs in = graph.inputs(s);
        expect_close(graph.compute(chain_node(graph, in, s.slots, form)),
                     ggml_result(graph, in, s, form), s, kCpuBound);
      }
    }
  }
}

TEST(Adapter, GivesAStatePerToken) {
  const auto run = [](Graph& graph, ggml_tensor* node) { graph.compute(node, 2); };
  for (const Shape& s : seeded_shapes(16, {7, 32})) check_per_token_form(s, run, {}, kCpuBound);
}

TEST(Adapter, KeepsTheStateOverNoTokens) {
  Graph graph;
  const Inputs in = graph.inputs({.tokens = 0, .sequences = 2});
  EXPECT_EQ(error(graph.compute(graph.build(gdn_ggml_gated_delta_net, in, 1)), values(in.state)),
            0);
}

TEST(Adapter, ReadsSixteenBitInputs) {
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16}) {
    Graph graph;
    const Shape s{.sequences = 2, .slots = 2};
    Inputs narrow = graph.inputs(s);
    Inputs wide = narrow;
    for (const auto input : {&Inputs::q, &Inputs::k, &Inputs::v, &Inputs::g, &Inputs::beta}) {
      narrow.*input = ggml_cast(graph.context(), narrow.*input, type);
      wide.*input = ggml_cast(graph.context(), narrow.*input, GGML_TYPE_F32);
    }
    expect_close(graph.compute(graph.build(gdn_ggml_gated_delta_net, narrow, s.slots)),
                 ggml_result(graph, wide, s, GDN_GGML_NATIVE_FORM), s, kCpuBound);
  }
}

TEST(Adapter, AReusedGraphFollowsItsInputsOnAnyThreads) {
  Graph graph;
  const Shape s{.tokens = 20, .slots = 3};
  const Inputs in = graph.inputs(s);
  ggml_tensor* node = graph.build(gdn_ggml_gated_delta_net, in, s.slots);
  ggml_cgraph* built = graph.graph_of(node);
  for (const int threads : {1, 5, 2}) {
    std::ranges::copy(values(graph.inputs(s).v), values(in.v).begin());
    ggml_graph_compute_with_ctx(graph.context(), built, threads);
    expect_close(values(node), ggml_result(graph, in, s, GDN_GGML_NATIVE_FORM), s, kCpuBound);
  }
}

TEST(Adapter, ContextsRunAtOnce) {
  std::vector<std::jthread> contexts;
  for (uint32_t seed = 0; seed < 3; ++seed) {
    contexts.emplace_back([seed] {
      for (const Shape& s : seeded_shapes(12, {24, 48})) {
        Graph graph(seed);
        const Inputs in = graph.inputs(s);
        expect_close(graph.compute(graph.build(gdn_ggml_gated_delta_net, in, s.slots), 2),
                     ggml_result(graph, in, s, GDN_GGML_NATIVE_FORM), s, kCpuBound);
      }
    });
  }
}

TEST(Adapter, RebuiltGraphsAndEndedThreadsLeaveNoMemory) {
  const auto bytes_after = [](int64_t first, int64_t last) {
    for (int64_t tokens = first; tokens < last; ++tokens) {
      std::jthread([tokens] {
        Graph graph;
        graph.compute(graph.build(gdn_ggml_gated_delta_net, graph.inputs({.tokens = tokens}), 2));
      }).join();
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const size_t warm = bytes_after(1, 10);
  EXPECT_LT(bytes_after(10, 210), warm + 2048);
}

TEST(Adapter, RefusesByName) {
  Graph graph;
  const Shape s;
  const Inputs good = graph.inputs(s);
  const auto tensor = [&](ggml_type type, int64_t size) {
    return ggml_new_tensor_1d(graph.context(), type, size);
  };
  const auto with = [&](ggml_tensor* Inputs::*input, ggml_tensor* t) {
    Inputs in = good;
    in.*input = t;
    return in;
  };
  const std::pair<Inputs, const char*> cases[] = {
      {with(&Inputs::g, nullptr), "g is NULL"},
      {with(&Inputs::q, tensor(GGML_TYPE_Q8_0, 32)), "q has ggml type"},
      {with(&Inputs::k, good.v), "k is [32, 4, 5, 1]; expected [32, 2, 5, 1]"},
      {with(&Inputs::g, good.q), "g is [32, 2, 5, 1]; expected [32, 4, 5, 1]"},
      {with(&Inputs::beta, good.v), "beta is [32, 4, 5, 1]; expected [1, 4, 5, 1]"},
      {with(&Inputs::state, good.v), "state is [32, 4, 5, 1]; expected [32, 32, 4, 1]"},
      {with(&Inputs::state, ggml_transpose(graph.context(), good.state)), "state has gaps"},
      {with(&Inputs::v, ggml_view_2d(graph.context(), good.v, 32, 4, 130, 0)), "v has a stride"},
      {graph.inputs({.dim = 513}), "heads of 1 to 512"},
      {graph.inputs({.key_heads = 3}), "expected a multiple of q's 3"}};
  for (const auto& [in, message] : cases) {
    EXPECT_EQ(chain_node(graph, in, 1, GDN_GGML_NEWEST_FIRST), nullptr) << message;
    EXPECT_TRUE(last_error_has(message)) << gdn_ggml_last_error();
  }
  const auto refused = [](const ggml_tensor* node, const char* message) {
    EXPECT_TRUE(node == nullptr && last_error_has(message)) << message;
  };
  refused(chain_node(graph, good, 0, GDN_GGML_NEWEST_FIRST), "K is 0");
  refused(tree_node(graph, good, tensor(GGML_TYPE_I32, 4), nullptr), "parent_ids has 4 elements");
  refused(tree_node(graph, good, tensor(GGML_TYPE_F32, 5), nullptr), "expected i32");
  refused(tree_node(graph, good, nullptr, tensor(GGML_TYPE_F16, 9)), "token_states has 9 elements");
  refused(tree_node(graph, graph.inputs({.tokens = 1025}), tensor(GGML_TYPE_I32, 1025), nullptr),
          "at most 1024");
  const ForcedKernel forced("tomato");
  refused(chain_node(graph, good, 1, GDN_GGML_NEWEST_FIRST), "tomato");
}

TEST(AdapterDeathTest, ABadParentAbortsWithAMessage) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("GGML_NO_BACKTRACE", "1", 1);
  Graph graph;
  ggml_tensor* parents = graph.parents({});
  static_cast<int32_t*>(parents->data)[2] = 4;
  EXPECT_DEATH(graph.compute(tree_node(graph, graph.inputs({}), parents, nullptr)),
               "gdnkit: .*parent_ids");
}

// ---- The launcher, with the emulator or the reference as its device ----

gdn_ggml_launch settings(gdn_ggml_form form, const char* kernel = nullptr,
                         gdn_device device = GDN_DEVICE_EMULATOR) {
  gdn_ggml_launch how;
  gdn_ggml_launch_init(&how, sizeof how);
  how.form = form;
  how.device = device;
  how.kernel = kernel;
  return how;
}

gdn_status launch(ggml_tensor* op, gdn_ggml_launch how) {
  std::vector<unsigned char> memory;
  how.user_data = &memory;
  how.allocate = [](void* user_data, size_t bytes) -> void* {
    auto& held = *static_cast<std::vector<unsigned char>*>(user_data);
    held.assign(bytes, 0xff);
    return held.data();
  };
  how.write_positions = [](int64_t* to, gdn_ggml_positions positions, void*) {
    for (int64_t m = 0; m < positions.count; ++m) to[m] = GDN_GGML_POSITION(positions, m);
    return 0;
  };
  return gdn_ggml_launch_op(Graph::poisoned(op), &how);
}

RunNode per_token_launch(gdn_device device, const char* kernel) {
  return [=](Graph&, ggml_tensor* op) {
    ASSERT_EQ(launch(op, settings(GDN_GGML_PER_TOKEN, kernel, device)), GDN_OK)
        << gdn_ggml_last_error();
  };
}

constexpr Shape kLauncherShapes[] = {{128, 1, 2, 70, 1, 4},
                                     {32, 2, 4, 19, 2, 3, true, true},
                                     {16, 1, 2, 2, 3, 4, false, true, true},
                                     {64, 1, 1, 1, 2, 1}};

TEST(Launcher, WritesThePackedResultOnEveryEmulatedKernel) {
  ASSERT_FALSE(kernels_of(GDN_DEVICE_EMULATOR).empty());
  for (const char* kernel : kernels_of(GDN_DEVICE_EMULATOR)) {
    SCOPED_TRACE(kernel);
    for (const Shape& s : kLauncherShapes) {
      for (const auto form : {GDN_GGML_NEWEST_FIRST, GDN_GGML_OLDEST_FIRST}) {
        Graph graph;
        const Inputs in = graph.inputs(s);
        ggml_tensor* op = form == GDN_GGML_NATIVE_FORM
                              ? graph.build(ggml_gated_delta_net, in, s.slots)
                              : chain_node(graph, in, s.slots, form);
        ASSERT_EQ(launch(op, settings(form, kernel)), GDN_OK) << gdn_ggml_last_error();
        expect_close(values(op), ggml_result(graph, in, s, form), s, kGpuBound);
      }
    }
  }
}

TEST(Launcher, WritesStatesStraightToACache) {
  constexpr int64_t kCells = 5;
  for (const Shape& s : kLauncherShapes) {
    Graph graph;
    const Inputs in = graph.inputs(s);
    Values cache(s.slots * kCells * s.state_size(), NAN);
    Values expected_cache = cache;
    Values expected = ggml_result(graph, in, s, GDN_GGML_NEWEST_FIRST);
    const int64_t slot_size = s.sequences * s.state_size();
    for (int64_t slot = 0; slot < s.slots; ++slot) {
      float* states = &expected[s.output_size() + slot * slot_size];
      std::swap_ranges(states, states + slot_size,
                       &expected_cache[(slot * kCells + 1) * s.state_size()]);
    }

    gdn_ggml_launch how = settings(GDN_GGML_NEWEST_FIRST);
    how.cache = &cache[s.state_size()];
    how.cache_slot_stride = kCells * s.state_size();
    ggml_tensor* op = chain_node(graph, in, s.slots, GDN_GGML_NEWEST_FIRST);
    ASSERT_EQ(launch(op, how), GDN_OK) << gdn_ggml_last_error();
    expect_close(values(op), expected, s, kGpuBound);
    EXPECT_LE(error(cache, expected_cache), kGpuBound) << name_of(s);

    --how.cache_slot_stride;
    EXPECT_EQ(launch(op, how), s.slots > 1 ? GDN_INVALID_ARGUMENT : GDN_OK);
  }
}

TEST(Launcher, GivesTheReferencesTreesOnEveryEmulatedKernel) {
  for (const char* kernel : kernels_of(GDN_DEVICE_EMULATOR)) {
    SCOPED_TRACE(kernel);
    for (const Shape& s : {Shape{32, 1, 2, 22, 2}, Shape{16, 2, 2, 37, 1, 1, true, true}}) {
      check_per_token_form(s, per_token_launch(GDN_DEVICE_EMULATOR, kernel),
                           per_token_launch(GDN_DEVICE_CPU, "reference"), kGpuBound);
    }
  }
}

TEST(Launcher, SnapshotsLeaveAPromptOnTheChunkedKernel) {
  Graph graph;
  ggml_tensor* op = graph.build(ggml_gated_delta_net, graph.inputs({64, 1, 1, 128}), 4);
  ASSERT_EQ(launch(op, settings(GDN_GGML_NATIVE_FORM)), GDN_OK);
  const Values chosen(values(op).begin(), values(op).end());
  bool same_bits_as_chunked = false;
  for (const auto& kernel : gdnkit::kernels()) {
    if (kernel.device != GDN_DEVICE_EMULATOR || std::string(kernel.algorithm) != "chunked")
      continue;
    ASSERT_EQ(launch(op, settings(GDN_GGML_NATIVE_FORM, kernel.name)), GDN_OK);
    same_bits_as_chunked |= error(values(op), chosen) == 0;
  }
  EXPECT_TRUE(same_bits_as_chunked);
}

TEST(Launcher, ReportsWhatItCannotDo) {
  Graph graph;
  ggml_tensor* parents = graph.parents({});
  ggml_tensor* op = tree_node(graph, graph.inputs({}), parents, nullptr);
  const auto refused = [&](gdn_ggml_form form, const char* message) {
    EXPECT_EQ(launch(op, settings(form)), GDN_INVALID_ARGUMENT);
    EXPECT_TRUE(last_error_has(message)) << gdn_ggml_last_error();
    EXPECT_TRUE(std::ranges::all_of(values(op), [](float x) { return std::isnan(x); }));
  };
  refused(GDN_GGML_NEWEST_FIRST, "op.src[6] is set");
  refused(static_cast<gdn_ggml_form>(3), "launch.form is 3");

  int32_t status_word = 0;
  static_cast<int32_t*>(parents->data)[1] = 1;
  gdn_ggml_launch how = settings(GDN_GGML_PER_TOKEN);
  how.status_word = &status_word;
  EXPECT_EQ(launch(op, how), GDN_OK);
  EXPECT_EQ(status_word, GDN_FAULT_PARENT_IDS);

  --op->ne[1];
  refused(GDN_GGML_PER_TOKEN, "op is [128, 196, 1, 1]");
}

}  // namespace
}  // namespace ggml_test
