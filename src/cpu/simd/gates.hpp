// Turns a tile's g and beta, in any of their forms, into decays and plain betas.
#pragma once

#include "cpu/simd/math.hpp"
#include "cpu/simd/rows.hpp"
#include "cpu/simd/scratch.hpp"

namespace gdn::cpu::GDN_ISA {

inline float load_number(const Tensor& tensor, int head) {
  float lanes[kLanes];
  load_row(channels_of(tensor, tensor.at(0, head), 0, 1), lanes);
  return lanes[0];
}

// One head's function from g to exp(g).
class Gate {
 public:
  Gate(const Problem& problem, int head)
      : form_(problem.options.gate), bound_(static_cast<float>(problem.options.gate_bound)) {
    if (form_ != GDN_GATE_LOG) rate_ = exp(splat(load_number(problem.a_log, head)))[0];
  }

  // Two passes, because the short loops overlap better than one long chain of dependent steps.
  void to_decays(float* decays, const float* g, const float* bias, int count) const {
    if (form_ != GDN_GATE_LOG) {
      for (int i = 0; i < count; i += kLanes) {
        const Vec x = load(g + i) + load(bias + i);
        store(decays + i, form_ == GDN_GATE_SOFTPLUS ? -rate_ * softplus(x)
                                                     : times_sigmoid(splat(bound_), rate_ * x));
      }
      g = decays;
    }
    for (int i = 0; i < count; i += kLanes) store(decays + i, exp(load(g + i)));
  }

 private:
  gdn_gate form_;
  float bound_;
  float rate_ = 1;
};

// The row of a [T, Hv] tensor that runs along the tile's tokens.
inline Row along_tokens(const Tensor& tensor, const Sequence& sequence, int head, int64_t first,
                        int tokens) {
  return {tensor.at(sequence.start + first, head, sequence.index), tensor.dtype, tensor.row_stride,
          tokens};
}

inline void load_betas(const Problem& problem, const Sequence& sequence, int head, int64_t first,
                       Tile& tile) {
  load_row(along_tokens(problem.beta, sequence, head, first, tile.tokens), tile.beta);
  if (problem.options.beta_form == GDN_BETA_FORM_GIVEN) return;
  const Vec range = splat(problem.options.beta_form == GDN_BETA_FORM_2SIGMOID ? 2 : 1);
  for (int t = 0; t < tile.tokens; t += kLanes) {
    store(tile.beta + t, times_sigmoid(range, load(tile.beta + t)));
  }
}

inline void load_decays(const Problem& problem, const Sequence& sequence, int head, int64_t first,
                        Buffers& buffers) {
  Tile& tile = buffers.tile;
  const Tensor& dt_bias = problem.dt_bias;
  if (!problem.g) {
    for (int t = 0; t < tile.tokens; ++t) fill_row(tile.decay[t], tile.key_dim, 1);
    return;
  }

  const Gate gate(problem, head);
  const bool per_channel = problem.options.per_channel_gate;
  const int key_dim = problem.options.key_dim;
  float* bias = buffers.staging[0];
  if (problem.options.gate != GDN_GATE_LOG) {
    if (dt_bias && per_channel) {
      load_row(channels_of(dt_bias, dt_bias.at(0, head), 0, key_dim), bias);
    } else {
      fill_row(bias, per_channel ? key_dim : tile.tokens, dt_bias ? load_number(dt_bias, head) : 0);
    }
  }

  if (per_channel) {
    for (int t = 0; t < tile.tokens; ++t) {
      std::byte* g = problem.g.at(sequence.start + first + t, head, sequence.index);
      gate.to_decays(tile.decay[t], read_row(channels_of(problem.g, g, 0, key_dim), tile.decay[t]),
                     bias, key_dim);
    }
  } else {
    float decays[kPaddedTokens];
    load_row(along_tokens(problem.g, sequence, head, first, tile.tokens), decays);
    gate.to_decays(decays, decays, bias, tile.tokens);
    for (int t = 0; t < tile.tokens; ++t) fill_row(tile.decay[t], tile.key_dim, decays[t]);
  }
}

}  // namespace gdn::cpu::GDN_ISA
