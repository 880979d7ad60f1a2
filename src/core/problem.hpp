// One checked call: all that a kernel is told. It is plain data, so a GPU launch can copy it.
#pragma once

#include "core/operations.hpp"
#include "core/options.hpp"
#include "core/tensor.hpp"

namespace gdn {

struct Conv {
  Tensor weight, bias, history_in, history_out, snapshots, output;
};

struct Sequence {
  int64_t index = 0;
  int64_t start = 0;  // its first token, counted through the batch
  int64_t length = 0;
  int64_t read_slot = -1;   // applies to those of state_in and history_in that are present
  int64_t write_slot = -1;  // likewise for state_out and history_out
};

// Tensors that the operation does not use are absent: a verify has no state_out, for one.
// Shapes, bounds and overlaps have been checked. So have the values of indices in host memory;
// those on a GPU are for its kernels to check.
struct Problem {
  Options options;
  Operation operation = {};
  int64_t tokens = 0;  // in a commit 0: the journal knows
  int64_t sequences = 0;
  int64_t snapshot_count = 0;

  Tensor q, k, v, g, beta, A_log, dt_bias, o;
  Tensor cu_seqlens;  // absent: the sequences are equally long
  Tensor state_in, state_out, read_slots, write_slots;
  Tensor snapshot_at, snapshot_slots, snapshots;
  Tensor parent_ids, last_accepted;
  Conv conv[kQkvCount];
  Tensor z, norm_weight;
  std::byte* journal = nullptr;
  size_t journal_bytes = 0;

  [[nodiscard]] GDN_HOST_DEVICE const Tensor& input(Qkv qkv) const {
    if (qkv == kQuery) return q;
    return qkv == kKey ? k : v;
  }

  // Whether its sequences are held to GDN_MAX_DRAFTS tokens.
  [[nodiscard]] GDN_HOST_DEVICE bool has_drafts() const {
    return operation.writes_journal || parent_ids;
  }

  // gdn_limits.drafts
  [[nodiscard]] bool needs_room_for_drafts() const { return journal != nullptr || parent_ids; }

  [[nodiscard]] GDN_HOST_DEVICE Sequence sequence(int64_t n) const {
    const int64_t start = cu_seqlens ? cu_seqlens.index(n) : n * (tokens / sequences);
    const int64_t length = cu_seqlens ? cu_seqlens.index(n + 1) - start : tokens / sequences;
    return {n, start, length, read_slots ? read_slots.index(n) : n,
            write_slots ? write_slots.index(n) : n};
  }

  // Both tokens are counted from the sequence's start; -1 is the incoming state.
  [[nodiscard]] GDN_HOST_DEVICE int64_t parent(const Sequence& sequence, int64_t token) const {
    return parent_ids ? parent_ids.index(sequence.start + token, sequence.index) : token - 1;
  }

  [[nodiscard]] GDN_HOST_DEVICE int64_t snapshot_slot(int64_t m) const {
    return snapshot_slots ? snapshot_slots.index(m) : m;
  }
};

}  // namespace gdn
