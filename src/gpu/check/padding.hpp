// Zeros the output rows of the tokens after the last sequence.
#pragma once

#include "gpu/job.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct Padding {
  // Only the device knows whether there is any, so these blocks ride along with the check.
  static int blocks(const Problem& problem, const DeviceTraits& device) {
    if (!problem.cu_seqlens) return 0;
    return static_cast<int>(lesser<int64_t>(problem.tokens, device.multiprocessors));
  }

  // `first` is the block's place among `count`.
  GDN_DEVICE static void zero(const Problem& problem, const Block& block, int first, int count) {
    const int64_t start = problem.first_padding_token();
    const int64_t last_start =
        problem.sequences > 0 ? problem.cu_seqlens.index(problem.sequences - 1) : start;
    const bool sound = problem.sequences > 0 ? 0 <= last_start && last_start <= start : start == 0;
    if (!sound || start >= problem.tokens) return;
    GDN_NO_UNROLL
    for (int64_t token = start + first; token < problem.tokens; token += count) {
      zero_row(problem.o, problem.options, kValue, token, block);
      GDN_UNROLL
      for (int qkv = 0; qkv < kQkvCount; ++qkv) {
        zero_row(problem.conv[qkv].output, problem.options, static_cast<Qkv>(qkv), token, block);
      }
    }
  }

 private:
  GDN_DEVICE static void zero_row(const Tensor& tensor, const Options& options, Qkv qkv,
                                  int64_t token, const Block& block) {
    if (!tensor) return;
    const int quads = pieces(options.dim(qkv), 4);
    GDN_NO_UNROLL
    for (int item = block.thread; item < options.heads(qkv) * quads; item += block.threads) {
      store_run(token_plane(tensor, 0, token, 1, item / quads, options.dim(qkv)),
                {0, item % quads * 4}, Floats<4>{});
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
