// Where a call's tables and intermediates lie in the workspace.
#pragma once

#include <bit>
#include <initializer_list>

#include "gpu/job.hpp"

namespace gdn::gpu {

// The most sequences, and chunks, that a call can send to the chunked kernel.
struct ChunkBounds {
  int64_t scans = 0, chunks = 0;

  static ChunkBounds of(Lengths chunked, int64_t tokens, int64_t sequences) {
    const int64_t scans = lesser(sequences, tokens / greater<int64_t>(chunked.shortest, 1));
    return {scans, scans > 0 ? (tokens + scans * (kChunk - 1)) / kChunk : 0};
  }
};

// With a null base it only counts the bytes.
class Workspace {
 public:
  Schedule schedule;
  ChunkStore store;
  float* convolved[kQkvCount];  // [T, H, D]
  float* fork_states;           // dense, in the plan's layout
  float* unnormalized;          // [T, Hv, V]

  Workspace(std::byte* base, const Options& options, Lengths chunked, const gdn_limits& limits)
      : base_(base) {
    const ChunkBounds most = ChunkBounds::of(chunked, limits.tokens, limits.sequences);
    schedule.totals = take<Totals>(1);
    schedule.entries = take<Entry>(limits.sequences);
    schedule.scans = take<ScanTask>(most.scans);
    schedule.chunks = take<Sequence>(most.chunks);
    schedule.first_snapshot = take<int32_t>(limits.snapshots > 0 ? limits.tokens : 0);
    schedule.next_snapshot = take<int32_t>(limits.snapshots);
    schedule.slot_cells = std::bit_ceil<uint64_t>(2 * (2 * limits.sequences + limits.snapshots));
    schedule.slot_uses = take<SlotUse>(schedule.slot_cells);

    const ChunkFormat largest = ChunkFormat::of(options, false);
    const int64_t snapshots = most.scans > 0 ? limits.snapshots : 0;
    store.format = largest;
    store.key_owners = largest.key_owners(options);
    store.value_heads = options.value_heads;
    store.key_records =
        take<std::byte>(most.chunks * store.key_owners * largest.key_record_bytes());
    store.head_records =
        take<std::byte>(most.chunks * store.value_heads * largest.head_record_bytes());
    store.snapshot_records =
        take<std::byte>(snapshots * store.value_heads * largest.snapshot_record_bytes());

    const auto floats = [&](Qkv qkv, bool needed) {
      return take<float>(needed ? limits.tokens * options.heads(qkv) * options.dim(qkv) : 0);
    };
    for (const Qkv qkv : {kQuery, kKey, kValue}) {
      convolved[qkv] = floats(qkv, options.conv_width > 0);
    }
    unnormalized = floats(kValue, options.gated_norm);

    const int64_t nodes = limits.drafts != 0 && limits.tokens > kSmallTree ? limits.tokens : 0;
    const int64_t forks =
        lesser(nodes / kSmallTree, limits.sequences * fork_levels(GDN_MAX_DRAFTS));
    schedule.tree_nodes = take<TreeNode>(nodes > 0 ? nodes + limits.sequences : 0);
    schedule.tree_visits = take<TreeVisit>(nodes);
    fork_states = take<float>(forks * options.value_heads * options.key_dim * options.value_dim);
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  // Null if there is nothing to hold.
  template <class T>
  T* take(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up<size_t>(count * sizeof(T), 256);
    return base_ != nullptr && count > 0 ? reinterpret_cast<T*>(base_ + offset) : nullptr;
  }

  std::byte* base_;
  size_t bytes_ = 0;
};

}  // namespace gdn::gpu
