// The options that turn raw inputs into what the recurrence takes.
#pragma once

#include "gpu/job.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

GDN_DEVICE float sigmoid(float x) { return 1 / (1 + exp(-x)); }

GDN_DEVICE float softplus(float x) {
  // log1p(small), with the quotient making up for what 1 + small has rounded away.
  const float small = exp(x < 0 ? x : -x);
  const float sum = 1 + small;
  return (x < 0 ? 0 : x) + (sum == 1 ? small : log(sum) * (small / (sum - 1)));
}

// The error of a slow decay compounds, and a GPU's own exp may be two units in the last place off.
GDN_DEVICE float accurate_exp(float x) {
  const float series = fma(fma(fma(fma(x, 1.0F / 24, 1.0F / 6), x, 0.5F), x, 1), x, 1);
  return choose(x > -0x1p-5F && x < 0x1p-5F, series, exp(x));
}

GDN_DEVICE float activate(float x, gdn_activation activation) {
  if (activation == GDN_ACTIVATION_NONE) return x;
  return activation == GDN_ACTIVATION_SILU ? x * sigmoid(x) : sigmoid(x);
}

// One number of a tensor; 0 if the tensor is absent.
GDN_DEVICE float element(const Tensor& tensor, int64_t sequence, int64_t token, int head,
                         int channel = 0) {
  return token_plane(tensor, sequence, token, 1, head, channel + 1).get(0, channel);
}

// Turns the g of one channel of one head into its decay.
class Gate {
 public:
  GDN_DEVICE Gate(const Problem& problem, int head, int channel) : problem_(problem) {
    if (problem.options.gate == GDN_GATE_LOG) return;
    bias_ = element(problem.dt_bias, 0, 0, head, channel);
    rate_ = exp(element(problem.A_log, 0, 0, head));
  }

  [[nodiscard]] GDN_DEVICE float decay(float g) const {
    return problem_.g ? accurate_exp(log_decay(g)) : 1;
  }

 private:
  [[nodiscard]] GDN_DEVICE float log_decay(float g) const {
    const Options& options = problem_.options;
    if (options.gate == GDN_GATE_LOG) return g;
    if (options.gate == GDN_GATE_SOFTPLUS) return -rate_ * softplus(g + bias_);
    return static_cast<float>(options.gate_bound) * sigmoid(rate_ * (g + bias_));
  }

  const Problem& problem_;
  float bias_ = 0, rate_ = 1;
};

// Here and below, `token` is counted through the batch.
GDN_DEVICE float decay_of(const Problem& problem, int64_t sequence, int64_t token, int head,
                          int channel) {
  const float g = element(problem.g, sequence, token, head, channel);
  return Gate(problem, head, channel).decay(g);
}

GDN_DEVICE float beta_of(const Problem& problem, int64_t sequence, int64_t token, int head) {
  const float beta = element(problem.beta, sequence, token, head);
  if (problem.options.beta_form == GDN_BETA_FORM_GIVEN) return beta;
  return (problem.options.beta_form == GDN_BETA_FORM_2SIGMOID ? 2.0F : 1.0F) * sigmoid(beta);
}

// `count` lanes of a subwarp, `stride` apart, that share a sum. Both are powers of two.
struct LaneGroup {
  int count, stride;

  // Every lane of the group gets the same bits. The whole subwarp has to call it.
  template <int N>
  [[nodiscard]] GDN_DEVICE Floats<N> sum(Floats<N> x) const {
    for (int mask = stride; mask < stride * count; mask *= 2) {
      const Floats<N> partners = shuffle_xor(x, mask);
      GDN_UNROLL
      for (int i = 0; i < N; ++i) x[i] += partners[i];
    }
    return x;
  }
};

// What multiplies a row of q or k whose runs are spread over `lanes`: the l2norm and q's scale.
template <int kRuns, int kWidth>
GDN_DEVICE float row_factor(const Options& options, Qkv qkv, const Runs<kRuns, kWidth>& row,
                            LaneGroup lanes) {
  const float scale = qkv == kQuery ? static_cast<float>(options.scale) : 1.0F;
  if (!options.qk_l2norm) return scale;
  Floats<1> squares = {};
  GDN_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    GDN_UNROLL
    for (int i = 0; i < kWidth; ++i) squares[0] = fma(row[run][i], row[run][i], squares[0]);
  }
  return scale * inverse_sqrt(lanes.sum(squares)[0] + static_cast<float>(options.l2norm_eps));
}

template <int kRuns, int kWidth>
GDN_DEVICE Runs<kRuns, kWidth> scaled(Runs<kRuns, kWidth> row, float factor) {
  GDN_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    GDN_UNROLL
    for (int i = 0; i < kWidth; ++i) row[run][i] *= factor;
  }
  return row;
}

// Of the value heads that read a key head, the first one records it in the journal.
GDN_DEVICE bool leads_group(const Options& options, int value_head) {
  return options.value_head_of(options.key_head_of(value_head), 0) == value_head;
}

}  // namespace gdn::gpu::GDN_PLATFORM
