// Prepares every chunk at once, for per-channel gates. A block takes one chunk of one value head.
//
// The decay between two tokens now sits inside their dot product. Factoring it into the operands of
// a matrix product would mean dividing by decays, so these products are running ones in fp32.
#pragma once

#include "gpu/chunked/head_record.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <int kDim>
class PrepareChannelsKernel {
 public:
  using Arguments = PrepareArguments;
  static constexpr int kMaxThreads = kRowThreads;
  static constexpr int kMinBlocks = kDim == kAnyDim ? 2 : 3;

  static int scratch_bytes(const Arguments& /*args*/) { return sizeof(Scratch); }

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const ChunkView chunk(args, block, Heads::of<kDim>(args.source.options), true);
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
      : chunk_(chunk), scratch_(*reinterpret_cast<Scratch*>(chunk.scratch())) {}

  GDN_DEVICE void put(Rows& rows, const RowSlice& x) const {
    GDN_UNROLL
    for (int run = 0; run < ChunkView::kRuns; ++run) {
      store_floats(&rows[chunk_.row()][chunk_.first_channel(run)], x[run]);
    }
  }

  [[nodiscard]] GDN_DEVICE RowSlice own_row(const Rows& rows) const {
    RowSlice row;
    chunk_.for_each_in(rows[chunk_.row()], [&](int run, int i, float x) { row[run][i] = x; });
    return row;
  }

  // The queries wait where the decays will be.
  GDN_DEVICE void load_rows() {
    const int key_head = key_head_of(chunk_.options, chunk_.owner);
    chunk_.read_inputs(
        key_head, 1, [&](int) { return chunk_.owner; },
        [&](Qkv qkv, RowSlice row) {
          row = scaled(row, chunk_.norm_of(qkv, row));
          put(qkv == kKey ? scratch_.keys : scratch_.decays, row);
          if (qkv == kKey && chunk_.journals_keys()) chunk_.journal_keys(key_head, row);
        });
    query_ = own_row(scratch_.decays);
    put(scratch_.decays,
        chunk_.load(chunk_.rows_of(chunk_.args.source.inputs.g, chunk_.owner), chunk_.row()));
    key_ = own_row(scratch_.keys);
    chunk_.trace_tokens(scratch_.common);
    if (chunk_.leads_row()) {
      scratch_.common.norm[kQuery][chunk_.row()] = scratch_.common.norm[kKey][chunk_.row()] = 1;
    }
  }

  // Turns g into decays, in place. The padding keeps its zeros, which is harmless.
  GDN_DEVICE void apply_gate() const {
    const int channel = chunk_.block.thread;
    const int key_dim = chunk_.heads.key_dim;
    if (channel >= key_dim) return;
    Gates gates = Gates::of_head(chunk_.args.source, chunk_.owner, channel);
    float* journal = nullptr;
    if (chunk_.args.journal) {
      journal = chunk_.args.journal.decay(chunk_.owner, chunk_.tokens.start) + channel;
    }
    GDN_NO_UNROLL
    for (int t = 0; t < chunk_.length(); ++t) {
      gates.g = {same_bits<uint32_t>(scratch_.decays[t][channel]), GDN_F32};
      const float decay = gates.decay(chunk_.options);
      scratch_.decays[t][channel] = decay;
      if (journal != nullptr) as_global(journal)[t * key_dim] = decay;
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
      chunk_.for_each_in(scratch_.keys[s], [&](int run, int i, float key) {
        dots[kQuery] = fma(query_[run][i], key, dots[kQuery]);
        dots[kKey] = fma(key_[run][i], key, dots[kKey]);
      });
      dots = ChunkView::row_lanes().sum(dots);
      if (chunk_.leads_row()) {
        scratch_.common.gram[kQuery][s][t] = dots[kQuery];
        scratch_.common.gram[kKey][s][t] = dots[kKey];
      }
      if (!has_bit(lineage, s)) continue;
      chunk_.for_each_in(scratch_.decays[s], [&](int run, int i, float decay) {
        query_[run][i] *= decay;
        key_[run][i] *= decay;
      });
    }
    chunk_.store_row(chunk_.matrix(kQueries), query_);
    chunk_.store_row(chunk_.matrix(kReadKeys), key_);
  }

  // Decays each key, and the incoming state, up to the target. Other tokens get keys of zero.
  GDN_DEVICE void write_target(uint32_t lineage, Target& target, uint16_t* write_keys) const {
    RowSlice key = own_row(scratch_.keys);
    const int channel = chunk_.block.thread;
    float state_decay = 1;
    GDN_NO_UNROLL
    for (int s = 0; s < kChunk; ++s) {
      if (!has_bit(lineage, s)) continue;
      state_decay *= scratch_.decays[s][channel];
      if (s <= chunk_.row()) continue;
      chunk_.for_each_in(scratch_.decays[s],
                         [&](int run, int i, float decay) { key[run][i] *= decay; });
    }
    target.decay[channel] = state_decay;
    if (!has_bit(lineage, chunk_.row())) key = {};
    chunk_.store_row(write_keys, key);
  }

  const ChunkView& chunk_;
  Scratch& scratch_;
  RowSlice query_, key_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
