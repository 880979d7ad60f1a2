// Zeros the output rows of the tokens after the last sequence.
#pragma once

#include "core/problem.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class Padding {
 public:
  // Only the device knows whether there is any, so these blocks ride along with the check.
  static int blocks(const Batch& batch, const DeviceTraits& device) {
    if (!batch.cu_seqlens) return 0;
    return static_cast<int>(lesser<int64_t>(batch.tokens, device.multiprocessors));
  }

  // `place` is the block's among `count`.
  GDN_DEVICE Padding(const Batch& batch, int64_t place, int count)
      : end_(batch.tokens), step_(count) {
    const int64_t start = batch.first_padding_token();
    const int64_t last_start =
        batch.sequences > 0 ? batch.cu_seqlens.index(batch.sequences - 1) : start;
    const bool sound = batch.sequences > 0 ? 0 <= last_start && last_start <= start : start == 0;
    first_ = sound && start < end_ ? start + place : end_;
  }

  GDN_DEVICE void zero(const Tensor& tensor, const Options& options, Qkv qkv,
                       const Block& block) const {
    if (!tensor) return;
    const int quads = pieces(options.dim(qkv), 4);
    GDN_NO_UNROLL
    for (int64_t token = first_; token < end_; token += step_) {
      GDN_NO_UNROLL
      for (int item = block.thread; item < options.heads(qkv) * quads; item += block.threads) {
        store_run(token_plane(tensor, 0, token, 1, item / quads, options.dim(qkv)),
                  {0, item % quads * 4}, Floats<4>{});
      }
    }
  }

 private:
  int64_t first_, end_;
  int step_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
