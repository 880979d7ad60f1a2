// The CPU nodes, judged by ggml's own op.
#include <gtest/gtest.h>
#include <malloc.h>

#include <thread>

#include "expected.hpp"

namespace ggml_test {
namespace {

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

class ForcedKernel {
 public:
  explicit ForcedKernel(const char* name) { setenv("GDNKIT_KERNEL", name, 1); }
  ~ForcedKernel() { unsetenv("GDNKIT_KERNEL"); }
};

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

}  // namespace
}  // namespace ggml_test
