// Prepares every chunk at once, for per-channel gates. A block takes one chunk of one value head.
//
// The decay between two tokens now sits inside their dot product. Factoring it into the operands of
// a matrix product would mean dividing by decays, so these products are running ones in fp32.
#pragma once

#include "gpu/chunked/head_record.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class PrepareChannelsKernel {
 public:
  static constexpr int kMaxThreads = kPrepareThreads;
  static constexpr int kMinBlocks = 3;

  static Grid grid(const Job& job, int64_t chunks) {
    return {chunks * job.store.key_owners, kMaxThreads, sizeof(Scratch)};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const ChunkView chunk(job, block);
    if (chunk.length() == 0) return;
    PrepareChannelsKernel kernel(chunk);
    kernel.load_rows();
    barrier();
    kernel.apply_gate();
    barrier();
    kernel.multiply_rows();
    chunk.for_each_target(kernel.scratch_.common, chunk.owner,
                          [&](uint32_t lineage, Target& target, uint16_t* write_keys) {
                            kernel.write_target(lineage, target, write_keys);
                          });
    barrier();
    if (block.thread >= kSubwarp) return;
    HeadRecordWriter(chunk, kernel.scratch_.common, kernel.scratch_.head, chunk.owner).write();
  }

 private:
  static_assert(kMaxThreads == kMaxChunkedKeyDim, "some phases give each channel a thread");
  using Rows = float[kChunk][kMaxChunkedKeyDim + 4];  // padded to spread rows over the banks

  struct Scratch {
    ChunkScratch common;
    HeadScratch head;
    Rows keys, decays;
  };

  GDN_DEVICE explicit PrepareChannelsKernel(const ChunkView& chunk)
      : chunk_(chunk), problem_(chunk.job.problem), scratch_(chunk.block.shared_as<Scratch>()) {}

  GDN_DEVICE void put(Rows& rows, const RowSlice& x) const {
    GDN_UNROLL
    for (int run = 0; run < ChunkView::kRuns; ++run) {
      store_floats(&rows[chunk_.row()][chunk_.first_channel(run)], x[run]);
    }
  }

  // Calls body(run, i, x) for each of the thread's channels x in row s.
  template <class Body>
  GDN_DEVICE void for_each_in(const Rows& rows, int s, Body body) const {
    GDN_UNROLL
    for (int run = 0; run < ChunkView::kRuns; ++run) {
      const auto x = load_floats<ChunkView::kWidth>(&rows[s][chunk_.first_channel(run)]);
      GDN_UNROLL
      for (int i = 0; i < ChunkView::kWidth; ++i) body(run, i, x[i]);
    }
  }

  GDN_DEVICE void load_rows() {
    const int key_head = problem_.options.key_head_of(chunk_.owner);
    query_ = chunk_.load_row(problem_.q, key_head);
    key_ = chunk_.load_row(problem_.k, key_head);
    put(scratch_.decays, chunk_.load_row(problem_.g, chunk_.owner));
    query_ = scaled(query_, chunk_.norm_of(kQuery, query_));
    key_ = scaled(key_, chunk_.norm_of(kKey, key_));
    put(scratch_.keys, key_);
    if (chunk_.job.writes_journal() && leads_group(problem_.options, chunk_.owner)) {
      chunk_.journal_keys(key_head, key_);
    }
    chunk_.trace_tokens(scratch_.common);
    if (chunk_.leads_row()) {
      scratch_.common.norm[kQuery][chunk_.row()] = scratch_.common.norm[kKey][chunk_.row()] = 1;
    }
  }

  // Turns g into decays, in place. The padding keeps its zeros, which is harmless.
  GDN_DEVICE void apply_gate() const {
    const int channel = chunk_.block.thread;
    const int key_dim = problem_.options.key_dim;
    if (channel >= key_dim) return;
    const Gate gate(problem_, chunk_.owner, channel);
    float* journal = nullptr;
    if (chunk_.job.writes_journal()) {
      journal = chunk_.job.new_journal().decay(chunk_.owner, chunk_.tokens.start) + channel;
    }
    GDN_NO_UNROLL
    for (int t = 0; t < chunk_.length(); ++t) {
      const float decay = gate.decay(scratch_.decays[t][channel]);
      scratch_.decays[t][channel] = decay;
      if (journal != nullptr) journal[t * key_dim] = decay;
    }
  }

  // Each row walks up through its ancestors, decaying as it goes, and ends as what reads S0.
  GDN_DEVICE void multiply_rows() {
    const int t = chunk_.row();
    const uint32_t lineage = scratch_.common.lineage[t];
    const int last_row_of_subwarp = t | 7;
    GDN_NO_UNROLL
    for (int s = last_row_of_subwarp; s >= 0; --s) {
      Floats<2> dots = {};
      for_each_in(scratch_.keys, s, [&](int run, int i, float key) {
        dots[kQuery] = fma(query_[run][i], key, dots[kQuery]);
        dots[kKey] = fma(key_[run][i], key, dots[kKey]);
      });
      dots = ChunkView::row_lanes().sum(dots);
      if (chunk_.leads_row()) {
        scratch_.common.gram[kQuery][s][t] = dots[kQuery];
        scratch_.common.gram[kKey][s][t] = dots[kKey];
      }
      if (!has_bit(lineage, s)) continue;
      for_each_in(scratch_.decays, s, [&](int run, int i, float decay) {
        query_[run][i] *= decay;
        key_[run][i] *= decay;
      });
    }
    chunk_.store_row(chunk_.matrix(kQueries), query_);
    chunk_.store_row(chunk_.matrix(kReadKeys), key_);
  }

  // Decays each key, and the incoming state, up to the target. Other tokens get keys of zero.
  GDN_DEVICE void write_target(uint32_t lineage, Target& target, uint16_t* write_keys) const {
    RowSlice key;
    for_each_in(scratch_.keys, chunk_.row(), [&](int run, int i, float x) { key[run][i] = x; });
    const int channel = chunk_.block.thread;
    float state_decay = 1;
    GDN_NO_UNROLL
    for (int s = 0; s < kChunk; ++s) {
      if (!has_bit(lineage, s)) continue;
      state_decay *= scratch_.decays[s][channel];
      if (s <= chunk_.row()) continue;
      for_each_in(scratch_.decays, s, [&](int run, int i, float decay) { key[run][i] *= decay; });
    }
    target.decay[channel] = state_decay;
    if (!has_bit(lineage, chunk_.row())) key = {};
    chunk_.store_row(write_keys, key);
  }

  const ChunkView& chunk_;
  const Problem& problem_;
  Scratch& scratch_;
  RowSlice query_, key_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
