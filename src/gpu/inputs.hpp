// The options that turn raw inputs into what the recurrence takes.
#pragma once

#include "core/problem.hpp"
#include "gpu/heads.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// What a convolution reads besides the tokens.
struct ConvInput {
  Tensor weight, bias, history;
};

// The part of a kernel's arguments that says where its tokens come from.
struct Source {
  Options options;
  Inputs inputs;
  ConvInput conv[kQkvCount];

  explicit Source(const Problem& problem)
      : options(problem.options), inputs(static_cast<const Inputs&>(problem)) {
    for (int qkv = 0; qkv < kQkvCount; ++qkv) {
      const Conv& given = problem.conv[qkv];
      conv[qkv] = {given.weight, given.bias, given.history_in};
    }
  }

  [[nodiscard]] bool has_packed_rows() const {
    using GDN_PLATFORM::has_packed_rows;
    return has_packed_rows(inputs.q) && has_packed_rows(inputs.k) && has_packed_rows(inputs.v) &&
           (!options.per_channel_gate || has_packed_rows(inputs.g));
  }
};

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

// Unlike a gate's, the error of an activation does not compound, so it takes the cheap
// instructions.
template <int kRuns, int kWidth>
GDN_DEVICE Runs<kRuns, kWidth> activated(Runs<kRuns, kWidth> runs, gdn_activation activation) {
  const auto replace = [&](auto by) {
    GDN_UNROLL
    for (int n = 0; n < kRuns * kWidth; ++n) {
      float& x = runs[n / kWidth][n % kWidth];
      x = by(x, rough_reciprocal(1 + rough_exp2(x * -1.44269504F)));
    }
  };
  if (activation == GDN_ACTIVATION_SILU)
    replace([](float x, float logistic) { return x * logistic; });
  if (activation == GDN_ACTIVATION_SIGMOID) replace([](float, float logistic) { return logistic; });
  return runs;
}

GDN_DEVICE float activated(float x, gdn_activation activation) {
  return activated(Runs<1, 1>{{Floats<1>{{x}}}}, activation)[0][0];
}

// What a token's gates are made of, for one channel of one head.
struct Gates {
  bool decays;  // whether the call has a g
  Fetched dt_bias, A_log, g, beta;

  GDN_DEVICE static Gates of_head(const Source& source, int head, int channel) {
    const Inputs& inputs = source.inputs;
    return {static_cast<bool>(inputs.g),
            parameter(inputs.dt_bias, head, channel),
            parameter(inputs.A_log, head),
            {},
            {}};
  }

  // `token` is counted through the batch.
  GDN_DEVICE static Gates of(const Source& source, int64_t sequence, int64_t token, int head,
                             int channel) {
    Gates gates = of_head(source, head, channel);
    gates.g = token_plane(source.inputs.g, sequence, token, 1, head, channel + 1).fetch(0, channel);
    gates.beta = token_plane(source.inputs.beta, sequence, token, 1, head, 1).fetch(0, 0);
    return gates;
  }

  [[nodiscard]] GDN_DEVICE float decay(const Options& options) const {
    return decays ? accurate_exp(log_decay(options)) : 1;
  }

  [[nodiscard]] GDN_DEVICE float strength(const Options& options) const {
    if (options.beta_form == GDN_BETA_FORM_GIVEN) return beta.value();
    return options.beta_range() * sigmoid(beta.value());
  }

 private:
  [[nodiscard]] GDN_DEVICE float log_decay(const Options& options) const {
    if (options.gate == GDN_GATE_LOG) return g.value();
    const float rate = exp(A_log.value());
    const float x = g.value() + dt_bias.value();
    if (options.gate == GDN_GATE_SOFTPLUS) return -rate * softplus(x);
    return static_cast<float>(options.gate_bound) * sigmoid(rate * x);
  }
};

// `count` lanes of a subwarp, `stride` apart, that share a sum. Both are powers of two.
struct LaneGroup {
  int count, stride;

  // Every lane of the group gets the same bits. The whole subwarp has to call it.
  template <int N>
  [[nodiscard]] GDN_DEVICE Floats<N> sum(Floats<N> x) const {
    for (int step = 1; step < count; step *= 2) {
      const Floats<N> partners = shuffle_xor(x, step * stride);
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
  return scale * inverse_sqrt(options.squared_length(lanes.sum(squares)[0]));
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

}  // namespace gdn::gpu::GDN_PLATFORM
