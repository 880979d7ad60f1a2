// A chunk's gradients on their way between the caller's tensors and the chunk form. The options
// that TaskIo applies to the inputs are undone here.
#pragma once

#include "cpu/simd/backward/chunk_form.hpp"
#include "cpu/simd/task/lookahead.hpp"
#include "cpu/simd/task/task_io.hpp"

namespace gdn::cpu::GDN_ISA {

// One head's terms of the gradients of A_log and dt_bias, summed over one segment.
struct GateSums {
  // By key channel, or with a scalar gate by a token's place in its chunk.
  static constexpr int width(const Options& options) {
    return padded(options.per_channel_gate ? options.key_dim : kChunkTokens);
  }

  float *d_A_log, *d_dt_bias;
};

// The inputs that a pass over a chunk loads, besides its gates.
struct Needs {
  bool keys, queries, values;
};

// For a task of one value head. Tokens count from the sequence's start.
class GradientIo {
 public:
  GradientIo(const Problem& problem, const Task& task, IoBuffers& buffers)
      : problem_(problem),
        options_(problem.options),
        task_(task),
        buffers_(buffers),
        keys_(Channels::in_task(problem, task, kKey)),
        values_(Channels::in_task(problem, task, kValue)),
        gates_{problem, task.sequence, kValue, values_.head, 0, options_.gate_dim()},
        betas_{problem, task.sequence, kValue, values_.head, 0, 1} {}

  [[nodiscard]] int tokens_from(int64_t first) const {
    return static_cast<int>(std::min<int64_t>(kChunkTokens, task_.sequence.length - first));
  }

  void prefetch_inputs(int64_t first, Needs needs) const {
    if (needs.keys) prefetch(first, {&problem_.k}, keys_);
    if (needs.keys && needs.queries) prefetch(first, {&problem_.q}, keys_);
    if (needs.values) prefetch(first, {&problem_.v}, values_);
    prefetch(first, {&problem_.g}, gates_);
    prefetch(first, {&problem_.beta}, betas_);
  }

  void prefetch_d_o(int64_t first) const { prefetch(first, {&problem_.d_o}, values_); }

  void prefetch_outputs(int64_t first) const {
    prefetch(first, {&problem_.d_v}, values_);
    prefetch(first, {&problem_.d_g}, gates_);
    prefetch(first, {&problem_.d_beta}, betas_);
    if (task_.closes_group) prefetch(first, {&problem_.d_q, &problem_.d_k}, keys_);
  }

  void load_d_o(int64_t first, ChunkGradients& gradients) const {
    const Tensor& d_o = problem_.d_o;
    const int tokens = d_o ? tokens_from(first) : 0;
    if (d_o) {
      load_rows(values_.at_token(d_o, first), tokens, d_o.row_stride, gradients.d_o(0), 2 * kPitch);
    }
    for (int t = tokens; t < kChunkTokens; ++t) fill_row(gradients.d_o(t), task_.columns, 0);
  }

  // `d_key_query` is whole, and stored, once the group's last head has added to it.
  void store(int64_t first, ChunkGradients& gradients, Rows d_key_query, GateSums sums) const {
    put(problem_.d_v, values_, first, gradients.d_v[0], kPitch);
    if (problem_.d_beta) store_betas(first, gradients.d_beta);
    if (problem_.g) store_gates(first, gradients, sums);
    if (!task_.closes_group) return;
    store_keys(first, problem_.k, problem_.d_k, d_key_query[0], 1);
    store_keys(first, problem_.q, problem_.d_q, d_key_query[1], static_cast<float>(options_.scale));
  }

 private:
  void prefetch(int64_t first, std::initializer_list<const Tensor*> tensors,
                const Channels& channels) const {
    if (first < 0 || first >= task_.sequence.length) return;
    for (const Tensor* tensor : tensors) {
      Lookahead(problem_, task_, buffers_).add_tokens(*tensor, channels, first, tokens_from(first));
    }
  }

  void put(const Tensor& tensor, const Channels& channels, int64_t first, const float* rows,
           int pitch) const {
    if (!tensor) return;
    store_rows(channels.at_token(tensor, first), tokens_from(first), tensor.row_stride, rows,
               pitch);
  }

  [[nodiscard]] Row of_chunk(const Tensor& tensor, int64_t first) const {
    return along_tokens(tensor, task_.sequence, values_.head, first, tokens_from(first));
  }

  void store_betas(int64_t first, float* d_beta) const {
    if (options_.beta_form != GDN_BETA_FORM_GIVEN) {
      const float range = options_.beta_range();
      float* raw = buffers_.staging[0];
      load_row(of_chunk(problem_.beta, first), raw);
      for (int t = 0; t < tokens_from(first); t += kLanes) {
        const VecArray<1> slope = sigmoid_slope(VecArray<1>::load(raw + t)) * range;
        (slope * VecArray<1>::load(d_beta + t)).store(d_beta + t);
      }
    }
    store_row(of_chunk(problem_.d_beta, first), d_beta);
  }

  void store_gates(int64_t first, ChunkGradients& gradients, GateSums sums) const {
    const int tokens = tokens_from(first);
    const int key_dim = options_.key_dim;
    const Gate gate(problem_, values_.head);
    float* bias = buffers_.staging[0];
    const auto undo_gate = [&](float* gradient, const Row& g) {
      if (options_.gate == GDN_GATE_LOG) return;
      gate.backward(gradient, read_row(g, buffers_.staging[1]), bias, g.count, sums.d_A_log,
                    sums.d_dt_bias);
    };
    if (options_.gate != GDN_GATE_LOG) load_bias(problem_, values_.head, tokens, bias);
    if (options_.per_channel_gate) {
      for (int t = 0; t < tokens; ++t) {
        undo_gate(gradients.d_log_decay[t], gates_.at_token(problem_.g, first + t));
      }
      return put(problem_.d_g, gates_, first, gradients.d_log_decay[0], kPitch);
    }
    float d_g[padded(kChunkTokens)] = {};
    for (int t = 0; t < tokens; ++t) {
      Vec channels{};
      for (int i = 0; i < key_dim; i += kLanes) channels += load(gradients.d_log_decay[t] + i);
      d_g[t] = sum(channels);
    }
    undo_gate(d_g, of_chunk(problem_.g, first));
    if (problem_.d_g) store_row(of_chunk(problem_.d_g, first), d_g);
  }

  // `rows` are those of q or of k, among both.
  void store_keys(int64_t first, const Tensor& input, const Tensor& gradient, float* rows,
                  float scale) const {
    if (!gradient) return;
    const int dim = options_.key_dim;
    for (int t = 0; t < tokens_from(first); ++t) {
      float* row = rows + t * 2 * kPitch;
      float factor = scale;
      if (options_.qk_l2norm) {
        const float* x = read_row(keys_.at_token(input, first + t), buffers_.staging[0]);
        const float squares = sum_of_squares(x, dim);
        const float squared_length = options_.squared_length(squares);
        const bool floored = squared_length > squares + static_cast<float>(options_.l2norm_eps);
        const Vec along = splat(floored ? 0 : -dot(x, row, dim) / squared_length);
        for (int i = 0; i < dim; i += kLanes) {
          GDN_ISA::store(row + i, fma(along, load(x + i), load(row + i)));
        }
        factor /= std::sqrt(squared_length);
      }
      scale_row(row, row, factor, dim);
    }
    put(gradient, keys_, first, rows, 2 * kPitch);
  }

  const Problem& problem_;
  const Options& options_;
  const Task& task_;
  IoBuffers& buffers_;
  Channels keys_, values_, gates_, betas_;
};

}  // namespace gdn::cpu::GDN_ISA
