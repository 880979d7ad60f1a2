// gdnkit's nodes in each form, and what ggml's own op expects of them.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <gdnkit/gdn.hpp>

#include "graph.hpp"

namespace ggml_test {

inline constexpr double kCpuBound = 1e-5;

using Values = std::vector<float>;

inline std::string name_of(const Shape& s) {
  return (testing::Message() << s.key_heads << "/" << s.value_heads << " heads of " << s.dim << ", "
                             << s.sequences << " x " << s.tokens << " tokens, K " << s.slots
                             << (s.per_channel ? ", per channel" : "")
                             << (s.permuted ? ", permuted" : "") << (s.shared_qk ? ", shared" : ""))
      .GetString();
}

// The result of ggml's op, with its slots in the order of `form`.
inline Values ggml_result(Graph& graph, const Inputs& in, const Shape& s, gdn_ggml_form form) {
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
inline Values ggml_per_token_result(const Inputs& in, const Shape& s, const ggml_tensor* parents) {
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

inline ggml_tensor* chain_node(Graph& graph, const Inputs& in, int64_t slots, gdn_ggml_form form) {
  if (form == GDN_GGML_NEWEST_FIRST) {
    return gdn_ggml_newest_first(graph.context(), in.q, in.k, in.v, in.g, in.beta, in.state, slots);
  }
  return gdn_ggml_oldest_first(graph.context(), in.q, in.k, in.v, in.g, in.beta,
                               graph.with_slot_axis(in.state, slots));
}

inline ggml_tensor* tree_node(Graph& graph, const Inputs& in, ggml_tensor* parents,
                              ggml_tensor* states) {
  return gdn_ggml_per_token(graph.context(), in.q, in.k, in.v, in.g, in.beta, in.state, parents,
                            states);
}

// Outputs are far smaller than states, so each has its own measure.
inline void expect_close(std::span<const float> found, std::span<const float> expected,
                         const Shape& s, double bound) {
  ASSERT_EQ(found.size(), expected.size()) << name_of(s);
  const size_t outputs = s.output_size();
  EXPECT_LE(error(found.first(outputs), expected.first(outputs)), bound) << name_of(s);
  EXPECT_LE(error(found.subspan(outputs), expected.subspan(outputs)), bound) << name_of(s);
}

using RunNode = std::function<void(Graph&, ggml_tensor*)>;

// Covers states in the result and in f32 and f16 buffers, which have a spare state at their end.
inline void check_per_token_form(const Shape& s, const RunNode& run, const RunNode& judge,
                                 double bound) {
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

inline bool serves_precise(const gdnkit::KernelInfo& kernel) {
  gdnkit::Config config;
  config.key_heads = config.value_heads = config.key_dim = config.value_dim = 1;
  config.device = kernel.device;
  config.kernel = kernel.name;
  gdn_plan* plan = nullptr;
  const bool serves = gdn_plan_create(&config, &plan) == GDN_OK;
  gdn_plan_destroy(plan);
  return serves;
}

inline std::vector<const char*> kernels_of(gdn_device device) {
  std::vector<const char*> names;
  for (const auto& kernel : gdnkit::kernels()) {
    if (kernel.device == device && serves_precise(kernel)) names.push_back(kernel.name);
  }
  return names;
}

inline bool last_error_has(const char* part) {
  return std::strstr(gdn_ggml_last_error(), part) != nullptr;
}

}  // namespace ggml_test
