// The causal convolution. A block takes a strip of tokens of one head, and a thread a channel.
#pragma once

#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class ConvolveKernel {
 public:
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocks = 4;

  static Grid grid(const Job& job) {
    const Problem& problem = job.problem;
    return {pieces<int64_t>(problem.tokens, kStrip) * QkvHead::count(problem.options), kMaxThreads,
            kStrip * rows_per_token(problem.options) * int{sizeof(Plane)}};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const Options& options = job.problem.options;
    const int heads = QkvHead::count(options);
    const QkvHead where = QkvHead::at(options, block.index % heads);
    const int64_t first = block.index / heads * kStrip;
    const auto count = static_cast<int>(lesser<int64_t>(kStrip, job.problem.tokens - first));

    const int per_token = rows_per_token(options);
    Plane* rows = &block.shared_as<Plane>();
    for (int i = block.thread; i < count * per_token; i += block.threads) {
      rows[i] = find_row(job, where, first + i / per_token, i % per_token);
    }
    barrier();
    for (int channel = block.thread; channel < options.dim(where.qkv); channel += block.threads) {
      convolve_channel(job, where, channel, rows, count);
    }
  }

 private:
  static constexpr int kStrip = 16;

  // A token's rows are its window, oldest first, then its output and its place in the journal.
  GDN_HOST_DEVICE static int rows_per_token(const Options& options) {
    return options.conv_width + 2;
  }

  // A skipped sequence's rows are empty, so nothing of it is read or written.
  GDN_DEVICE static Plane find_row(const Job& job, QkvHead where, int64_t token, int row) {
    const Problem& problem = job.problem;
    const int width = problem.options.conv_width;
    const int channels = problem.options.dim(where.qkv);
    const Entry entry = job.entry_at(token);
    if (entry.faults != 0) return {};
    const Sequence& sequence = entry.sequence;
    if (row < width) {
      return window_row(problem, sequence, where, token - sequence.start, width - 1 - row);
    }
    if (row == width) {
      return token_plane(problem.conv[where.qkv].output, sequence.index, token, 1, where.head,
                         channels);
    }
    if (!job.writes_journal()) return {};
    return raw_row(job.new_journal(), problem.options, where, token);
  }

  GDN_DEVICE static void convolve_channel(const Job& job, QkvHead where, int channel,
                                          const Plane* rows, int count) {
    const Options& options = job.problem.options;
    const Conv& conv = job.problem.conv[where.qkv];
    const int width = options.conv_width;
    const Plane weights = slot_plane(conv.weight, 0, where.head, options.dim(where.qkv), width);
    const float bias = element(conv.bias, 0, 0, where.head, channel);
    GDN_NO_UNROLL
    for (int i = 0; i < count; ++i, rows += rows_per_token(options)) {
      float sum = bias;
      float input = 0;
      for (int tap = 0; tap < width; ++tap) {
        input = rows[tap].get(0, channel);
        sum = fma(weights.get(channel, tap), input, sum);
      }
      rows[width].set(0, channel, activate(sum, options.conv_activation));
      rows[width + 1].set(0, channel, input);
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
