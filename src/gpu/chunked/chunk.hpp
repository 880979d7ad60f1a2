// What the two preparing kernels share: their arguments, and a block's view of its chunk.
#pragma once

#include "gpu/chunked/task_writer.hpp"
#include "gpu/chunked/tiles.hpp"
#include "gpu/layer/chunk_filter.hpp"

namespace gdn::gpu::GDN_PLATFORM {

static_assert(kSlab == kMaxChunkedKeyDim);

struct PrepareArguments {
  Source source;
  Parents parents;
  ChunkPass chunks;
  ChunkStore store;
  TaskLists lists;
  Tensor values;  // as in ChunkedRoom
  SnapshotLinks links;
  Journal journal;  // if this is a verify

  [[nodiscard]] bool suits_fixed_heads() const {
    return has_fixed_heads(source.options) && source.has_packed_rows();
  }

  // The filter's shared memory comes first.
  [[nodiscard]] Grid grid(int64_t records, int scratch_bytes) const {
    return {records * store.key_owners, kRowThreads,
            ChunkFilter::shared_bytes(source.options) + scratch_bytes};
  }
};

// What all the value heads of a key head have in common. Indexed by kQuery and kKey.
struct alignas(16) ChunkScratch {
  float gram[2][kChunk][kChunk];  // [s][t]: q_t . k_s and k_t . k_s, for s <= t
  float norm[2][kChunk];          // factors on q_t and k_t that `gram` still lacks
  uint32_t lineage[kChunk];       // a bit for the token and each ancestor; 0 past the end
  int32_t first_snapshot[kChunk];
};

struct ChunkView : RowPlace {
  const PrepareArguments& args;
  const Options& options;
  const Block& block;
  Heads heads;
  ChunkFormat format;
  int64_t record;
  int owner;  // the key head, or with per-channel gates the value head
  Chunk tokens;

  GDN_DEVICE ChunkView(const PrepareArguments& arguments, const Block& own_block, Heads own_heads,
                       bool per_channel)
      : RowPlace{own_block.thread},
        args(arguments),
        options(args.source.options),
        block(own_block),
        heads(own_heads),
        format(args.store.format) {
    format.per_channel = per_channel;
    if (heads.fixed) format.key_tiles = kFixedDim / kTile;
    const auto [whole, rest] = divide(block.index, args.store.key_owners);
    record = whole;
    owner = rest;
    tokens = args.chunks.chunk(record);
    if (tokens.begins_stretch && owner == 0 && thread == 0)
      list_tasks(args.chunks, tokens.entry(), args.lists);
  }

  [[nodiscard]] GDN_DEVICE int length() const { return tokens.length; }

  // The kernel's own shared memory, which follows the filter's.
  [[nodiscard]] GDN_DEVICE std::byte* scratch() const {
    return block.shared + ChunkFilter::shared_bytes(options);
  }

  [[nodiscard]] GDN_DEVICE Plane rows_of(const Tensor& tensor, int head) const {
    return heads.rows(tensor, kKey, tokens.sequence, tokens.start, length(), head);
  }

  // Calls take(kQuery, row), then take(kKey, row). A convolution also serves the values of
  // `members` heads, from `value_head(0)` on. It is one loop, so that the convolution is compiled
  // once.
  template <class ValueHead, class Take>
  GDN_DEVICE void read_inputs(int key_head, int members, ValueHead value_head, Take take) const {
    const bool convolves = options.conv_width > 0;
    const int slabs = pieces(heads.value_dim, kSlab);
    const Plane keys = rows_of(args.source.inputs.k, key_head);
    const int line = first_channel(0) * kRuns;
    if (keys.holds(row(), line)) prefetch(keys.at(row(), line));
    GDN_NO_UNROLL
    for (int item = convolves ? -members * slabs : 0; item <= kKey; ++item) {
      const QkvHead where = {item < 0 ? kValue : static_cast<Qkv>(item),
                             item < 0 ? value_head(~item / slabs) : key_head};
      const int column = item < 0 ? ~item % slabs * kSlab : 0;
      const RowSlice x = convolves
                             ? convolve(where, column)
                             : load(rows_of(args.source.inputs.input(where.qkv), key_head), row());
      if (item < 0) {
        store(heads.rows(args.values, kValue, 0, record * kChunk, length(), where.head), x, column);
      } else {
        take(where.qkv, x);
      }
    }
  }

  // Past the chunk's end it is 0, since with no epsilon the padding's own would be infinite.
  [[nodiscard]] GDN_DEVICE float norm_of(Qkv qkv, const RowSlice& x) const {
    const float norm = row_factor(options, qkv, x, row_lanes());
    return row() < length() ? norm : 0;
  }

  // The whole subwarp has to call it.
  [[nodiscard]] GDN_DEVICE static bool is_finite(const RowSlice& x) {
    Floats<1> others = {};
    for_each([&](int run, int i) { others[0] = is_finite_in_bf16(x[run][i]) ? others[0] : 1; });
    return row_lanes().sum(others)[0] == 0;
  }

  GDN_DEVICE void store_row(uint16_t* matrix, const RowSlice& x) const {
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
    return format.matrix(in_global_memory(args.store.key_record(record, owner)), which);
  }

  [[nodiscard]] GDN_DEVICE std::byte* head_record(int head) const {
    return in_global_memory(args.store.head_record(record, head));
  }

  // Of the blocks that read a key head, one records it.
  [[nodiscard]] GDN_DEVICE bool journals_keys() const {
    return args.journal && (!format.per_channel || leads_group(options, owner));
  }

  GDN_DEVICE void journal_keys(int key_head, const RowSlice& keys) const {
    store(heads.packed(
              dense_plane(args.journal.key(key_head, tokens.start), length(), heads.key_dim), kKey),
          keys);
  }

  // A chain's chunk and a tree, which is never longer than one, differ only here.
  GDN_DEVICE void trace_tokens(ChunkScratch& common) const {
    const int token = thread - (kRowThreads - kChunk);
    if (token < 0) return;
    const bool present = token < length();
    uint32_t lineage = present ? (2U << token) - 1 : 0;
    if (present && args.parents.parent_ids) {
      const Lineage tree(args.parents, tokens.sequence, tokens.start);
      lineage = 0;
      for (int64_t t = token; t >= 0; t = tree.ancestor(t, 1)) lineage |= 1U << t;
    }
    common.lineage[token] = lineage;
    common.first_snapshot[token] = present ? args.links.first(tokens.start + token) : -1;
  }

  [[nodiscard]] GDN_DEVICE uint32_t snapshot_tokens(const ChunkScratch& common) const {
    if (args.links.first_of_token == nullptr) return 0;
    uint32_t bits = 0;
    for (int t = 0; t < kChunk; ++t) bits |= common.first_snapshot[t] >= 0 ? 1U << t : 0;
    return bits;
  }

  // Calls body(lineage, target, its write keys) for the last token and for each with a snapshot.
  template <class Body>
  GDN_DEVICE void for_each_target(const ChunkScratch& common, int head, Body body) const {
    auto* factors = reinterpret_cast<Factors*>(head_record(head));
    const int last = length() - 1;
    GDN_NO_UNROLL
    for (uint32_t rest = snapshot_tokens(common) | 1U << last; rest != 0; rest &= rest - 1) {
      const int t = lowest_bit(rest);
      Target* target = in_global_memory(
          t == last ? &factors->end : args.store.snapshot_record(common.first_snapshot[t], head));
      body(common.lineage[t], *target, t == last ? matrix(kWriteKeys) : keys_after(target));
    }
  }

 private:
  [[nodiscard]] GDN_DEVICE RowSlice convolve(QkvHead where, int column) const {
    Plane raw = raw_rows(args.journal, where, tokens.start, length(), heads.dim(where.qkv));
    if (where.qkv != kValue && !journals_keys()) raw.rows = 0;
    return ChunkFilter(args.source, args.parents, heads, tokens, block)
        .convolve(where, column, heads.packed(raw, where.qkv));
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
