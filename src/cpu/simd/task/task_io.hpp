// A task's tokens on their way into the tile and out of it.
#pragma once

#include "cpu/simd/io/gates.hpp"
#include "cpu/simd/layer/decode_convolution.hpp"
#include "cpu/simd/layer/gated_norm.hpp"

namespace gdn::cpu::GDN_ISA {

// Heads are named by their place in the task, and tokens count from the sequence's start.
class TaskIo {
 public:
  TaskIo(const Problem& problem, const Task& task, IoBuffers& buffers, const TapBuffers& taps)
      : problem_(problem),
        options_(problem.options),
        task_(task),
        taps_(taps),
        buffers_(buffers),
        tile_(buffers_.tile),
        convolves_in_passing_(task.sequence.length == 1 && problem.operation.runs_recurrence &&
                              has_usual_convolution(problem)) {}

  // Whether loading a token also saves the convolution's history.
  [[nodiscard]] bool convolves_in_passing() const { return convolves_in_passing_; }

  [[nodiscard]] GDN_INLINE int head(int member) const {
    return options_.value_head_of(task_.key_head, task_.first_member + member);
  }

  [[nodiscard]] GDN_INLINE Channels channels(Qkv qkv, int member = 0) const {
    return Channels::in_task(problem_, task_, qkv, member);
  }

  // Calls body(channels, taps) for each part of q, k and v that this task alone writes for.
  template <class Body>
  void for_each_owned(const Body& body) const {
    if (task_.closes_group) {
      body(channels(kQuery), taps_.of(kQuery, 0));
      body(channels(kKey), taps_.of(kKey, 0));
    }
    for (int m = 0; m < task_.members; ++m) body(channels(kValue, m), taps_.of(kValue, m));
  }

  void load_weights(int member) const {
    if (options_.conv_width == 0 || convolves_in_passing_) return;
    if (member == 0) {
      load_taps(channels(kQuery), taps_.of(kQuery, 0), buffers_);
      load_taps(channels(kKey), taps_.of(kKey, 0), buffers_);
    }
    load_taps(channels(kValue, member), taps_.of(kValue, member), buffers_);
  }

  // Starts a tile with what the group shares. Without `Queries`, their rows are not touched.
  template <bool Queries = true>
  void load_keys(int64_t first, int tokens) const {
    constexpr int kStep = Queries ? 1 : 2;
    tile_.tokens = tokens;
    load_qkv(kKey, 0, first, tile_.key(0), 2 * kPitch);
    if constexpr (Queries) load_qkv(kQuery, 0, first, tile_.query(0), 2 * kPitch);
    const auto scale = static_cast<float>(options_.scale);
    const int dim = tile_.key_dim;
    if (!options_.qk_l2norm) {
      for (int t = 0; Queries && t < tokens; ++t)
        scale_row(tile_.query(t), tile_.query(t), scale, dim);
      return;
    }
    float factors[2 * kTileTokens];
    for (int i = 0; i < 2 * tokens; i += kStep) {
      const float squares = sum_of_squares(tile_.key_query[i], dim);
      factors[i] = (i % 2 == 0 ? 1 : scale) / std::sqrt(options_.squared_length(squares));
    }
    for (int i = 0; i < 2 * tokens; i += kStep) {
      scale_row(tile_.key_query[i], tile_.key_query[i], factors[i], dim);
    }
  }

  void load_values(int member, int64_t first, bool decay_rows = true) const {
    const Channels columns = channels(kValue, member);
    tile_.value = options_.conv_width == 0 ? rows_of(problem_.v, columns, first) : Matrix{};
    if (tile_.value.data == nullptr) {
      tile_.value = {tile_.u[0], kPitch};
      load_qkv(kValue, member, first, tile_.u[0], kPitch);
    }
    tile_.output =
        problem_.o && !options_.gated_norm ? rows_of(problem_.o, columns, first) : Matrix{};
    if (tile_.output.data == nullptr) tile_.output = {tile_.output_copy[0], kPitch};

    buffers_.prefetcher.burst();
    load_gates(columns.head, first, decay_rows);
    buffers_.prefetcher.burst();
  }

  GDN_INLINE void load_gates(int value_head, int64_t first, bool decay_rows) const {
    load_betas(problem_, task_.sequence, value_head, first, tile_);
    load_decays(problem_, task_.sequence, value_head, first, decay_rows, buffers_);
  }

  void store_outputs(int member, int64_t first) const {
    if (problem_.operation.writes_journal) write_journal(member, first);
    if (!problem_.o || tile_.output.data != tile_.output_copy[0]) return;
    const Channels columns = channels(kValue, member);
    if (options_.gated_norm) {
      const Matrix direct = rows_of(problem_.o, columns, first);
      normalize(columns, first, direct.data != nullptr ? direct : tile_.output, buffers_);
      if (direct.data != nullptr) return;
    }
    store_rows(columns.at_token(problem_.o, first), tile_.tokens, problem_.o.row_stride,
               tile_.output_copy[0], kPitch);
  }

 private:
  void load_qkv(Qkv qkv, int member, int64_t first, float* to, int pitch) const {
    if (convolves_in_passing_) {
      convolve_decode(channels(qkv, member), qkv == kValue || task_.closes_group, to, buffers_);
    } else {
      load_channels(channels(qkv, member), taps_.of(qkv, member), first, tile_.tokens, to, pitch,
                    buffers_);
    }
  }

  // The caller's own rows, or null if vector loops cannot work on them.
  static Matrix rows_of(const Tensor& tensor, const Channels& columns, int64_t first) {
    const Row row = columns.at_token(tensor, first);
    return {row.is_direct() ? reinterpret_cast<float*>(row.data) : nullptr, tensor.row_stride};
  }

  void write_journal(int member, int64_t first) const {
    const Journal journal = new_journal(problem_);
    const int64_t token = task_.sequence.start + first;
    const auto write = [&](float* to, int count, int dim, const float* from, int pitch) {
      store_rows(dense_row(to, count), tile_.tokens, dim, from, pitch);
    };
    write(journal.update(head(member), token) + task_.first_column, task_.columns,
          options_.value_dim, tile_.u[0], kPitch);
    if (task_.first_column == 0) {
      const int dim = options_.gate_dim();
      write(journal.decay(head(member), token), dim, dim, tile_.decay[0], kPitch);
    }
    if (task_.closes_group && member == 0) {
      const int dim = options_.key_dim;
      write(journal.key(task_.key_head, token), dim, dim, tile_.key(0), 2 * kPitch);
    }
  }

  const Problem& problem_;
  const Options& options_;
  const Task& task_;
  const TapBuffers& taps_;
  IoBuffers& buffers_;
  Tile& tile_;
  bool convolves_in_passing_;
};

}  // namespace gdn::cpu::GDN_ISA
