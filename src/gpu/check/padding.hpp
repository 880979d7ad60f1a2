// Zeros the output rows of the tokens after the last sequence.
#pragma once

#include "gpu/check/sequences.hpp"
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
  GDN_DEVICE Padding(const SequenceRules& rules, int64_t place, int count, const Block& block)
      : end_(rules.batch.tokens), step_(count) {
    const int64_t start = rules.batch.first_padding_token();
    first_ = start < end_ && ends_the_sequences(start, rules, block) ? start + place : end_;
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
  // After a bad last bound nothing is zeroed, since other blocks may be serving those tokens.
  GDN_DEVICE static bool ends_the_sequences(int64_t bound, const SequenceRules& rules,
                                            const Block& block) {
    const Batch& batch = rules.batch;
    if (batch.sequences == 0) return bound == 0;
    const int64_t last_start = batch.cu_seqlens.index(batch.sequences - 1);
    bool bad = last_start < 0 || last_start > bound;
    GDN_NO_UNROLL
    for (int64_t n = block.thread % kSubwarp; n < batch.sequences; n += kSubwarp) {
      const Sequence sequence = rules.alone(n).sequence;
      bad |= sequence.start + sequence.length > bound;
    }
    return !warp_any(bad);
  }

  int64_t first_, end_;
  int step_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
