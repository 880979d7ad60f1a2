// What the two preparing kernels share: a block's view of its chunk, and of the rows of q and k.
#pragma once

#include "gpu/chunked/tiles.hpp"
#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kPrepareThreads = 128;

// What all the value heads of a key head have in common. Indexed by kQuery and kKey.
struct alignas(16) ChunkScratch {
  float gram[2][kChunk][kChunk];  // [s][t]: q_t . k_s and k_t . k_s, for s <= t
  float norm[2][kChunk];          // factors on q_t and k_t that `gram` still lacks
  uint32_t lineage[kChunk];       // a bit for the token and each ancestor; 0 past the end
  int32_t first_snapshot[kChunk];
};

// Four threads share a token's row, in runs of eight channels.
using RowSlice = Runs<kMaxChunkedKeyDim / 32, 8>;

struct ChunkView {
  static constexpr int kRuns = kMaxChunkedKeyDim / 32;
  static constexpr int kWidth = 8;

  const Job& job;
  const Block& block;
  int64_t index;
  int owner;  // the key head, or with per-channel gates the value head
  Sequence tokens = {};

  GDN_DEVICE ChunkView(const Job& own_job, const Block& own_block)
      : job(own_job),
        block(own_block),
        index(block.index / job.store.key_owners),
        owner(static_cast<int>(block.index - index * job.store.key_owners)) {
    // The host knows only an upper bound on the number of chunks.
    if (index < job.schedule.totals->chunks) tokens = job.schedule.chunks[index];
  }

  [[nodiscard]] GDN_DEVICE int length() const { return static_cast<int>(tokens.length); }
  [[nodiscard]] GDN_DEVICE int row() const {
    return block.thread / kSubwarp * 8 + block.thread % 8;
  }
  [[nodiscard]] GDN_DEVICE bool leads_row() const { return block.thread % kSubwarp < 8; }
  [[nodiscard]] GDN_DEVICE static LaneGroup row_lanes() { return {4, 8}; }
  [[nodiscard]] GDN_DEVICE int first_channel(int run) const {
    return (run * 4 + block.thread % kSubwarp / 8) * kWidth;
  }

  [[nodiscard]] GDN_DEVICE RowSlice load_row(const Tensor& tensor, int head) const {
    const Plane rows = token_plane(tensor, tokens.index, tokens.start, length(), head,
                                   job.problem.options.key_dim);
    return load_runs<kRuns, kWidth>(rows, {row(), first_channel(0)}, AlongRow{4 * kWidth});
  }

  // Past the chunk's end it is 0, since with no epsilon the padding's own would be infinite.
  [[nodiscard]] GDN_DEVICE float norm_of(Qkv qkv, const RowSlice& x) const {
    const float norm = row_factor(job.problem.options, qkv, x, row_lanes());
    return row() < length() ? norm : 0;
  }

  // The whole subwarp has to call it.
  [[nodiscard]] GDN_DEVICE static bool is_finite(const RowSlice& x) {
    Floats<1> others = {};
    GDN_UNROLL
    for (int n = 0; n < kRuns * kWidth; ++n) {
      others[0] = is_finite_in_bf16(x[n / kWidth][n % kWidth]) ? others[0] : 1;
    }
    return row_lanes().sum(others)[0] == 0;
  }

  GDN_DEVICE void store_row(uint16_t* matrix, const RowSlice& x) const {
    const ChunkFormat& format = job.store.format;
    GDN_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int channel = first_channel(run);
      if (channel >= format.key_tiles * kTile) continue;
      const int tile =
          key_tile_offset(row() / kTile, channel / kTile, format.key_tiles, format.key_parts);
      store_in_tile(matrix + tile, row(), channel, x[run], format.key_parts);
    }
  }

  [[nodiscard]] GDN_DEVICE uint16_t* matrix(KeyMatrix which) const {
    return job.store.format.matrix(job.store.key_record(index, owner), which);
  }

  GDN_DEVICE void journal_keys(int key_head, const RowSlice& keys) const {
    const Plane rows = dense_plane(job.new_journal().key(key_head, tokens.start), length(),
                                   job.problem.options.key_dim);
    store_runs(rows, {row(), first_channel(0)}, AlongRow{4 * kWidth}, keys);
  }

  // A chain's chunk and a tree differ only here.
  GDN_DEVICE void trace_tokens(ChunkScratch& scratch) const {
    const int token = block.thread - (block.threads - kChunk);
    if (token < 0) return;
    const bool present = token < length();
    uint32_t lineage = present ? (2U << token) - 1 : 0;
    if (present && job.problem.parent_ids) {
      lineage = 0;
      for (int64_t t = token; t >= 0; t = job.problem.parent(tokens, t)) lineage |= 1U << t;
    }
    scratch.lineage[token] = lineage;
    scratch.first_snapshot[token] = present ? job.first_snapshot(tokens.start + token) : -1;
  }

  [[nodiscard]] GDN_DEVICE uint32_t snapshot_tokens(const ChunkScratch& scratch) const {
    if (job.schedule.first_snapshot == nullptr) return 0;
    uint32_t bits = 0;
    for (int t = 0; t < kChunk; ++t) bits |= scratch.first_snapshot[t] >= 0 ? 1U << t : 0;
    return bits;
  }

  // Calls body(lineage, target, its write keys) for the last token and for each with a snapshot.
  template <class Body>
  GDN_DEVICE void for_each_target(const ChunkScratch& scratch, int head, Body body) const {
    auto* factors = reinterpret_cast<Factors*>(job.store.head_record(index, head));
    const int last = length() - 1;
    GDN_NO_UNROLL
    for (uint32_t rest = snapshot_tokens(scratch) | 1U << last; rest != 0; rest &= rest - 1) {
      const int t = lowest_bit(rest);
      Target* target =
          t == last ? &factors->end : job.store.snapshot_record(scratch.first_snapshot[t], head);
      body(scratch.lineage[t], *target, t == last ? matrix(kWriteKeys) : keys_after(target));
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
