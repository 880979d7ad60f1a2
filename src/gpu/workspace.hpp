// Where a call's tables and intermediates lie in the workspace. Every size rises with the limits.
#pragma once

#include "gpu/chunked/tasks.hpp"

namespace gdn::gpu {

// With a null base it only counts the bytes.
struct Arena {
  std::byte* base;
  size_t bytes = 0;

  // Null if there is nothing to hold.
  template <class T>
  T* take(int64_t count) {
    const size_t offset = bytes;
    bytes += round_up<size_t>(count * sizeof(T), 256);
    return base != nullptr && count > 0 ? reinterpret_cast<T*>(base + offset) : nullptr;
  }

  // [rows, Hv, V]
  Tensor take_rows(int64_t rows, const Options& options, gdn_dtype dtype) {
    Tensor tensor;
    tensor.dtype = dtype;
    tensor.channel_stride = 1;
    tensor.head_stride = options.value_dim;
    tensor.row_stride = options.value_heads * tensor.head_stride;
    tensor.data = take<std::byte>(rows * tensor.row_stride * element_bytes(dtype));
    return tensor;
  }

  Tensor take_states(int64_t slots, const Options& options, int columns, gdn_state_layout layout) {
    Tensor tensor;
    tensor.channel_stride = layout == GDN_STATE_LAYOUT_KV ? columns : 1;
    tensor.inner_stride = layout == GDN_STATE_LAYOUT_KV ? 1 : options.key_dim;
    tensor.head_stride = options.key_dim * columns;
    tensor.row_stride = options.value_heads * tensor.head_stride;
    tensor.data = take<std::byte>(slots * tensor.row_stride * int64_t{sizeof(float)});
    return tensor;
  }
};

inline int64_t pass_bytes(const GpuTuning& tuning) { return int64_t{tuning.pass_kib} << 10; }

// The most sequences of a call that have at least one token and are of such lengths, and their
// chunks.
struct ChunkBounds {
  int64_t sequences = 0, chunks = 0;

  ChunkBounds(Lengths lengths, const gdn_limits& limits) {
    const int64_t shortest = greater<int64_t>(lengths.shortest, 1);
    if (shortest <= longest_sequence(limits))
      sequences = lesser(limits.sequences, limits.tokens / shortest);
    if (sequences > 0) chunks = (limits.tokens + sequences * (kChunk - 1)) / kChunk;
  }
};

// The passes of the chunked kernel, and how much one of them can hold.
struct ChunkedSizes {
  ChunkFormat format;  // the largest, so that the types of q and k have no say
  gdn_dtype value_dtype;
  SplitRule split;
  int summary_columns;
  Passes passes;
  int64_t scans = 0, segments = 0, compositions = 0;

  ChunkedSizes(const Options& options, const GpuTuning& tuning, Lengths chunked,
               const gdn_limits& limits)
      : format(ChunkFormat::of(options, false)),
        value_dtype(format.parts == 1 ? GDN_BF16 : GDN_F32),
        split(SplitRule::of(options, tuning)),
        summary_columns(round_up(options.value_dim, kTile) + options.key_dim) {
    const ChunkBounds most(chunked, limits);
    passes = Passes::within(pass_bytes(tuning), most.chunks, chunk_bytes(options), split.longest);
    const int64_t longest =
        pieces<int64_t>(lesser(longest_sequence(limits), chunked.longest), kChunk);
    if (split.segments > 0 && longest >= split.fewest_chunks()) {
      // A sequence at either end may have only a part in the pass.
      compositions = lesser(most.sequences, passes.units() / split.fewest_chunks() + 2);
      segments = passes.units() / split.shortest + compositions;
    }
    scans = lesser(most.sequences, passes.units()) + segments;
  }

  static bool has_values(const Options& options) {
    return options.conv_width > 0 || options.gated_norm;
  }

 private:
  [[nodiscard]] int64_t chunk_bytes(const Options& options) const {
    int64_t head = format.head_record_bytes();
    if (has_values(options)) head += kChunk * options.value_dim * element_bytes(value_dtype);
    if (split.segments > 0)
      head += summary_columns * options.key_dim * int{sizeof(float)} / split.shortest;
    return int64_t{format.key_owners(options)} * format.key_record_bytes() +
           options.value_heads * head;
  }
};

struct ChunkedRoom {
  ChunkStore store;
  TaskLists lists;
  Tensor values;  // kChunk rows a record: the convolved v, and in their place the o before the norm
  Tensor kept;    // carried states, then summaries

  ChunkedRoom(Arena& arena, const Options& options, const ChunkedSizes& sizes, int64_t snapshots) {
    const ChunkFormat& format = sizes.format;
    const int64_t records = sizes.passes.units();
    store.format = format;
    store.key_owners = format.key_owners(options);
    store.value_heads = options.value_heads;
    store.key_records =
        arena.take<std::byte>(records * store.key_owners * format.key_record_bytes());
    store.head_records =
        arena.take<std::byte>(records * store.value_heads * format.head_record_bytes());
    store.snapshot_records = arena.take<std::byte>(
        (records > 0 ? snapshots : 0) * store.value_heads * format.snapshot_record_bytes());
    lists = {nullptr, arena.take<ScanTask>(sizes.scans), arena.take<ScanTask>(sizes.segments),
             arena.take<Composition>(sizes.compositions), sizes.passes.carry_slots()};
    values = arena.take_rows(ChunkedSizes::has_values(options) ? records * kChunk : 0, options,
                             sizes.value_dtype);
    kept = arena.take_states(sizes.passes.carry_slots() + sizes.segments, options,
                             sizes.segments > 0 ? sizes.summary_columns : options.value_dim,
                             GDN_STATE_LAYOUT_VK);
  }
};

// A tree is never cut, and one with forks has a kept state for every kSmallTree nodes at most.
struct RecurrentRoom {
  int fork_levels = 0;  // the most that a tree has
  Passes passes;
  Tensor unnormalized;  // a row for each token of a pass
  Tensor kept;          // the states of forks, or those that chains carry over

  RecurrentRoom(Arena& arena, const Options& options, const GpuTuning& tuning,
                const gdn_limits& limits, bool trees) {
    const int64_t row_bytes = int64_t{sizeof(float)} * options.value_heads * options.value_dim;
    if (trees) fork_levels = gpu::fork_levels(longest_sequence(limits));
    const int64_t fork_bytes =
        fork_levels > 0 ? pieces<int64_t>(row_bytes * options.key_dim, kSmallTree) : 0;
    passes = Passes::within(pass_bytes(tuning), limits.tokens,
                            (options.gated_norm ? row_bytes : 0) + fork_bytes,
                            trees ? GDN_MAX_DRAFTS : 1);
    unnormalized = arena.take_rows(options.gated_norm ? passes.units() : 0, options, GDN_F32);
    const int64_t forks = lesser(passes.units() / kSmallTree, limits.sequences * fork_levels);
    kept = arena.take_states(trees ? forks : passes.carry_slots(), options, options.value_dim,
                             options.state_layout);
  }
};

// The tables that last for a whole call. The two kernels run one after the other, so each has its
// room in the same `rest`.
struct Workspace {
  ChunkedSizes chunked_sizes;
  Schedule schedule;
  SnapshotLinks links;
  TreeOrders orders;
  TaskCounts* task_counts;  // for each pass
  Arena rest;

  Workspace(std::byte* base, const Options& options, const GpuTuning& tuning, Lengths chunked,
            const gdn_limits& limits, bool trees)
      : chunked_sizes(options, tuning, chunked, limits), rest{base} {
    schedule = {rest.take<Entry>(limits.sequences), limits.sequences, chunked};
    links = {rest.take<int32_t>(limits.snapshots > 0 ? limits.tokens : 0),
             rest.take<int32_t>(limits.snapshots), rest.take<int32_t>(limits.snapshots)};
    const int64_t nodes = trees && longest_sequence(limits) > kSmallTree ? limits.tokens : 0;
    orders = {rest.take<TreeNode>(nodes > 0 ? nodes + limits.sequences : 0),
              rest.take<TreeVisit>(nodes)};
    task_counts = rest.take<TaskCounts>(chunked_sizes.passes.count());
  }

  static size_t bytes(const Options& options, const GpuTuning& tuning, Lengths chunked,
                      const gdn_limits& limits) {
    const bool drafts = limits.drafts != 0;
    const Workspace tables(nullptr, options, tuning, chunked, limits, drafts);
    Arena for_chunks = tables.rest, for_chains = tables.rest, for_trees = tables.rest;
    const ChunkedRoom chunks(for_chunks, options, tables.chunked_sizes, limits.snapshots);
    const RecurrentRoom chains(for_chains, options, tuning, limits, false);
    const RecurrentRoom trees(for_trees, options, tuning, limits, drafts);
    return greater(for_chunks.bytes, greater(for_chains.bytes, for_trees.bytes));
  }
};

}  // namespace gdn::gpu
