// The causal depthwise convolution of one head of q, k or v, and its history.
#pragma once

#include "cpu/simd/io/channels.hpp"
#include "cpu/simd/io/tile.hpp"
#include "cpu/simd/vectors/math.hpp"

namespace gdn::cpu::GDN_ISA {

// Points rows[0 .. count) at the raw inputs that end with `token`'s: its ancestors, and before them
// the history. `tokens` offers input(t) and parent(t).
template <class Tokens>
void gather_window(const Channels& channels, const Tokens& tokens, int64_t token, int count,
                   const float** rows, IoBuffers& buffers) {
  for (; count > 0 && token >= 0; token = tokens.parent(token)) {
    --count;
    rows[count] = read_row(tokens.input(token), buffers.staging[count]);
  }
  if (count == 0) return;

  const Tensor& history = channels.conv().history_in;
  const int taps = channels.problem.options.conv_width - 1;
  if (history && channels.sequence.read_slot >= 0) {
    load_rows(channels.of(history, channels.sequence.read_slot), taps, history.inner_stride,
              buffers.history[0], kPitch);
  } else {
    for (int i = 0; i < taps; ++i) fill_row(buffers.history[i], channels.count, 0);
  }
  for (int i = 0; i < count; ++i) rows[i] = buffers.history[taps - count + i];
}

// The tokens of the call itself, as opposed to those of a journal.
struct CallTokens {
  const Channels& channels;
  Row first = channels.sequence.length > 0 ? channels.input(0) : Row{};
  int64_t step = channels.problem.input(channels.qkv).row_stride;

  [[nodiscard]] GDN_INLINE Row input(int64_t token) const { return first.shifted(token * step); }
  [[nodiscard]] int64_t parent(int64_t token) const {
    return channels.problem.parent(channels.sequence, token);
  }
};

// Writes the history as it stands after `token`, which may be -1, into a slot.
template <class Tokens>
void save_history(const Channels& channels, const Tokens& tokens, int64_t token,
                  const Tensor& tensor, int64_t slot, IoBuffers& buffers) {
  if (!tensor || slot < 0) return;
  const int taps = channels.problem.options.conv_width - 1;
  const float* rows[GDN_MAX_CONV_WIDTH];
  gather_window(channels, tokens, token, taps, rows, buffers);
  for (int i = 0; i < taps; ++i) {
    if (rows[i] != buffers.staging[i]) copy_row(buffers.staging[i], rows[i], channels.count);
  }
  store_rows(channels.of(tensor, slot), taps, tensor.inner_stride, buffers.staging[0], kPitch);
}

// Room for the weights of a task's q, k and value heads, as load_taps leaves them.
class TapBuffers {
 public:
  TapBuffers(Arena& arena, const Options& options)
      : floats_(round_up(
            (options.conv_width + 1) * padded(std::max(options.key_dim, options.value_dim)), 16)),
        first_(arena.take<float>((kValue + kMaxTaskHeads) * floats_)) {}

  [[nodiscard]] float* of(Qkv qkv, int member) const { return first_ + (qkv + member) * floats_; }

 private:
  size_t floats_;
  float* first_;
};

// Puts the weights in `taps`, a row for each tap, and the bias after them.
inline void load_taps(const Channels& channels, float* taps, IoBuffers& buffers) {
  buffers.prefetcher.burst();
  const Conv& conv = channels.conv();
  const int width = channels.problem.options.conv_width;
  const int pitch = padded(channels.count);
  load_rows(channels.of(conv.weight, 0), width, conv.weight.inner_stride, taps, pitch);
  if (conv.bias) {
    load_row(channels.of(conv.bias, 0), taps + width * pitch);
  } else {
    fill_row(taps + width * pitch, pitch, 0);
  }
}

// Convolves `tokens` consecutive tokens of a chain, or one node of a tree.
inline void convolve_run(const Channels& channels, const float* taps, int64_t first, int tokens,
                         float* to, int to_pitch, IoBuffers& buffers) {
  const Options& options = channels.problem.options;
  const int width = options.conv_width;
  const bool activated = options.conv_activation == GDN_ACTIVATION_SILU;
  const int pitch = padded(channels.count);
  const float* rows[kTileTokens + GDN_MAX_CONV_WIDTH];
  gather_window(channels, CallTokens{channels}, first + tokens - 1, tokens + width - 1, rows,
                buffers);

  buffers.prefetcher.burst();
  for_each_span<kMathVectors>(pitch, [&]<int N>(Block<N>, int column) GDN_INLINE_LAMBDA {
    for (int t = 0; t < tokens; ++t) {
      buffers.prefetcher.trickle(N * kLanes / 16);
      VecArray<N> x = VecArray<N>::load(taps + width * pitch + column);
      for (int tap = 0; tap < width; ++tap) {
        x = fma(VecArray<N>::load(taps + tap * pitch + column),
                VecArray<N>::load(rows[t + tap] + column), x);
      }
      (activated ? silu(x) : x).store(to + t * to_pitch + column);
    }
  });
}

// Loads up to a tile's tokens, through the convolution if the plan has one.
inline void load_channels(const Channels& channels, const float* taps, int64_t first, int tokens,
                          float* to, int to_pitch, IoBuffers& buffers) {
  const Problem& problem = channels.problem;
  buffers.prefetcher.burst();
  if (problem.options.conv_width == 0) {
    load_rows(channels.input(first), tokens, problem.input(channels.qkv).row_stride, to, to_pitch);
    return;
  }
  const int run = problem.parent_ids ? 1 : tokens;
  for (int t = 0; t < tokens; t += run) {
    convolve_run(channels, taps, first + t, run, to + t * to_pitch, to_pitch, buffers);
  }
}

}  // namespace gdn::cpu::GDN_ISA
