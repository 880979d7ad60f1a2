// Turns a tile's g and beta, in any of their forms, into decays and plain betas.
#pragma once

#include "cpu/simd/io/rows.hpp"
#include "cpu/simd/io/tile.hpp"
#include "cpu/simd/vectors/math.hpp"

namespace gdn::cpu::GDN_ISA {

GDN_INLINE float load_number(const Tensor& tensor, int head) {
  return load_number(tensor.at(0, head), tensor.dtype);
}

// One head's function from g to exp(g).
class Gate {
 public:
  Gate(const Problem& problem, int head)
      : form_(problem.options.gate), bound_(static_cast<float>(problem.options.gate_bound)) {
    if (form_ != GDN_GATE_LOG)
      rate_ = exp(VecArray<1>(load_number(problem.A_log, head))).vectors[0][0];
  }

  void to_decays(float* decays, const float* g, const float* bias, int count) const {
    for_each_span<kMathVectors>(count, [&]<int N>(Block<N>, int i) GDN_INLINE_LAMBDA {
      VecArray<N> x = VecArray<N>::load(g + i);
      if (form_ != GDN_GATE_LOG) {
        x = x + VecArray<N>::load(bias + i);
        x = form_ == GDN_GATE_SOFTPLUS ? softplus(x) * -rate_
                                       : VecArray<N>(bound_) / one_over_sigmoid(x * rate_);
      }
      exp(x).store(decays + i);
    });
  }

  // Turns the gradient of the decays' logarithms into that of g, and adds its terms of the
  // gradients of A_log and dt_bias to those rows. The gate is not `log`.
  void backward(float* gradient, const float* g, const float* bias, int count, float* d_A_log,
                float* d_dt_bias) const {
    for (int i = 0; i < count; i += kLanes) {
      const VecArray<1> x = VecArray<1>::load(g + i) + VecArray<1>::load(bias + i);
      const VecArray<1> scaled = VecArray<1>::load(gradient + i) * rate_;
      const bool is_softplus = form_ == GDN_GATE_SOFTPLUS;
      const Vec d_x = (is_softplus ? scaled * -1.0F / one_over_sigmoid(x)
                                   : scaled * bound_ * sigmoid_slope(x * rate_))
                          .vectors[0];
      const Vec factor = is_softplus ? -scaled.vectors[0] : d_x;
      const Vec term = factor * (is_softplus ? softplus(x) : x).vectors[0];
      // An infinite gate has no gradient, and must not make NaN of the sum.
      store(d_A_log + i, load(d_A_log + i) + (factor == 0 ? Vec{} : term));
      store(d_dt_bias + i, load(d_dt_bias + i) + d_x);
      store(gradient + i, d_x);
    }
  }

 private:
  gdn_gate form_;
  float bound_;
  float rate_ = 1;
};

// The row of a [T, Hv] tensor that runs along the tile's tokens.
GDN_INLINE Row along_tokens(const Tensor& tensor, const Sequence& sequence, int head, int64_t first,
                            int tokens) {
  return {tensor.at(sequence.start + first, head, sequence.index), tensor.dtype, tensor.row_stride,
          tokens};
}

inline void load_betas(const Problem& problem, const Sequence& sequence, int head, int64_t first,
                       Tile& tile) {
  load_row(along_tokens(problem.beta, sequence, head, first, tile.tokens), tile.beta);
  if (problem.options.beta_form == GDN_BETA_FORM_GIVEN) return;
  const float range = problem.options.beta_range();
  for (int t = 0; t < tile.tokens; t += kLanes) {
    (VecArray<1>(range) / one_over_sigmoid(VecArray<1>::load(tile.beta + t))).store(tile.beta + t);
  }
}

// For each channel, or with a scalar gate for each token.
GDN_INLINE void load_bias(const Problem& problem, int head, int tokens, float* bias) {
  const Tensor& dt_bias = problem.dt_bias;
  const bool per_channel = problem.options.per_channel_gate;
  const int key_dim = problem.options.key_dim;
  if (dt_bias && per_channel) {
    load_row(channels_of(dt_bias, dt_bias.at(0, head), 0, key_dim), bias);
  } else {
    fill_row(bias, per_channel ? key_dim : tokens, dt_bias ? load_number(dt_bias, head) : 0);
  }
}

// A scalar gate fills a row of the tile if `whole_rows`, else only its start.
inline void load_decays(const Problem& problem, const Sequence& sequence, int head, int64_t first,
                        bool whole_rows, IoBuffers& buffers) {
  Tile& tile = buffers.tile;
  if (!problem.g) {
    for (int t = 0; t < tile.tokens; ++t) fill_row(tile.decay[t], tile.key_dim, 1);
    return;
  }

  const Gate gate(problem, head);
  const bool per_channel = problem.options.per_channel_gate;
  const int key_dim = problem.options.key_dim;
  float* bias = buffers.staging[0];
  if (problem.options.gate != GDN_GATE_LOG) load_bias(problem, head, tile.tokens, bias);

  if (per_channel) {
    const Row g = channels_of(problem.g, problem.g.at(sequence.start + first, head, sequence.index),
                              0, key_dim);
    for (int t = 0; t < tile.tokens; ++t) {
      buffers.prefetcher.trickle(key_dim / 16);
      gate.to_decays(tile.decay[t], read_row(g.shifted(t * problem.g.row_stride), tile.decay[t]),
                     bias, key_dim);
    }
  } else {
    float decays[kPaddedTokens];
    load_row(along_tokens(problem.g, sequence, head, first, tile.tokens), decays);
    gate.to_decays(decays, decays, bias, tile.tokens);
    const int width = whole_rows ? tile.key_dim : 1;
    for (int t = 0; t < tile.tokens; ++t) fill_row(tile.decay[t], width, decays[t]);
  }
}

}  // namespace gdn::cpu::GDN_ISA
