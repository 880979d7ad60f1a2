// Small ggml graphs over seeded inputs, for the tests and the benchmark.
#pragma once

#include <gdnkit/gdn_ggml.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <span>
#include <vector>

namespace ggml_test {

struct Shape {
  int64_t dim = 32;
  int64_t key_heads = 2;
  int64_t value_heads = 4;
  int64_t tokens = 5;
  int64_t sequences = 1;
  int64_t slots = 1;
  bool per_channel = false;
  bool permuted = false;
  bool shared_qk = false;  // among the sequences

  [[nodiscard]] int64_t output_size() const { return dim * value_heads * tokens * sequences; }
  [[nodiscard]] int64_t state_size() const { return dim * dim * value_heads; }
};

struct Inputs {
  ggml_tensor *q, *k, *v, *g, *beta, *state;
};

inline std::span<float> values(const ggml_tensor* t) {
  return {static_cast<float*>(t->data), static_cast<size_t>(ggml_nelements(t))};
}

// The distributions of <random> differ between libraries.
inline float uniform(std::mt19937& random, float low, float high) {
  return low + (high - low) * static_cast<float>(random() >> 8) * 0x1p-24F;
}

class Graph {
 public:
  explicit Graph(uint32_t seed = 1, size_t bytes = size_t{1} << 27)
      : context_(ggml_init({bytes, nullptr, false}), ggml_free), random_(seed) {}

  [[nodiscard]] ggml_context* context() const { return context_.get(); }

  Inputs inputs(const Shape& s) {
    const float unit = std::sqrt(3.0F / static_cast<float>(s.dim + 2));  // for norms near 1
    const int64_t qk_sequences = s.shared_qk ? 1 : s.sequences;
    const auto rows = [&](int64_t heads, int64_t sequences, float range) {
      if (!s.permuted) return random(s.dim, heads, s.tokens, sequences, -range, range);
      return ggml_permute(context(), random(s.dim, sequences, heads, s.tokens, -range, range), 0, 3,
                          1, 2);
    };
    return {rows(s.key_heads, qk_sequences, unit),
            rows(s.key_heads, qk_sequences, unit),
            rows(s.value_heads, s.sequences, 1),
            random(s.per_channel ? s.dim : 1, s.value_heads, s.tokens, s.sequences, -0.5F, 0),
            random(1, s.value_heads, s.tokens, s.sequences, 0, 1),
            random(s.dim, s.dim, s.value_heads, s.sequences, -1, 1)};
  }

  // A tree for each sequence, with several roots.
  ggml_tensor* parents(const Shape& s) {
    ggml_tensor* t = ggml_new_tensor_2d(context(), GGML_TYPE_I32, s.tokens, s.sequences);
    for (int64_t i = 0; i < ggml_nelements(t); ++i) {
      static_cast<int32_t*>(t->data)[i] = static_cast<int32_t>(random_() % (i % s.tokens + 1)) - 1;
    }
    return t;
  }

  // The state as the oldest-first form takes it; the rows that must not be read are NaN.
  ggml_tensor* with_slot_axis(const ggml_tensor* state, int64_t slots) {
    const int64_t size = state->ne[0] * state->ne[1] * state->ne[2];
    ggml_tensor* t =
        poisoned(ggml_new_tensor_3d(context(), GGML_TYPE_F32, size, slots, state->ne[3]));
    for (int64_t n = 0; n < state->ne[3]; ++n) {
      std::copy_n(&values(state)[n * size], size, &values(t)[n * slots * size]);
    }
    return t;
  }

  // Calls `op`, which is ggml's own or its replacement, as this ggml's generation does.
  ggml_tensor* build(decltype(&ggml_gated_delta_net) op, const Inputs& in, int64_t slots) {
#if GDN_GGML_TAKES_K
    return op(context(), in.q, in.k, in.v, in.g, in.beta, in.state, slots);
#else
    ggml_tensor* state =
        slots == 1 ? ggml_reshape_3d(context(), in.state,
                                     ggml_nelements(in.state) / in.state->ne[3], 1, in.state->ne[3])
                   : with_slot_axis(in.state, slots);
    return op(context(), in.q, in.k, in.v, in.g, in.beta, state);
#endif
  }

  ggml_cgraph* graph_of(ggml_tensor* node) const {
    ggml_cgraph* graph = ggml_new_graph_custom(context(), 64, false);
    ggml_build_forward_expand(graph, node);
    return graph;
  }

  // What the node leaves unwritten is NaN.
  std::span<float> compute(ggml_tensor* node, int threads = 1) const {
    GGML_ASSERT(node != nullptr);
    const auto status = ggml_graph_compute_with_ctx(context(), graph_of(poisoned(node)), threads);
    GGML_ASSERT(status == GGML_STATUS_SUCCESS);
    return values(node);
  }

  static ggml_tensor* poisoned(ggml_tensor* t) {
    std::fill_n(static_cast<unsigned char*>(t->data), ggml_nbytes(t), 0xff);
    return t;
  }

 private:
  ggml_tensor* random(int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3, float low, float high) {
    ggml_tensor* t = ggml_new_tensor_4d(context(), GGML_TYPE_F32, ne0, ne1, ne2, ne3);
    for (float& x : values(t)) x = uniform(random_, low, high);
    return t;
  }

  std::unique_ptr<ggml_context, decltype(&ggml_free)> context_;
  std::mt19937 random_;
};

// The largest difference over the largest expected value; infinity unless the NaNs agree.
inline double error(std::span<const float> found, std::span<const float> expected) {
  if (found.size() != expected.size()) return INFINITY;
  double difference = 0;
  double largest = 1e-30;
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::isnan(found[i]) != std::isnan(expected[i])) return INFINITY;
    if (std::isnan(found[i])) continue;
    difference = std::max<double>(difference, std::abs(found[i] - expected[i]));
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

}  // namespace ggml_test
