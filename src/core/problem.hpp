// One checked call: all that a kernel is told. It is plain data, so a GPU launch can copy parts.
#pragma once

#include "core/operations.hpp"
#include "core/options.hpp"
#include "core/tensor.hpp"

namespace gdn {

// Far beyond any memory, yet low enough that no size computed from it overflows.
constexpr int64_t kMaxTokens = int64_t{1} << 36;

// A token's parent is an earlier token of its sequence, or -1 for the incoming state.
GDN_HOST_DEVICE constexpr bool is_valid_parent(int64_t parent, int64_t token) {
  return parent >= -1 && parent < token;
}

inline int64_t longest_sequence(const gdn_limits& limits) {
  const bool bounded = limits.max_seqlen > 0 && limits.max_seqlen < limits.tokens;
  return bounded ? limits.max_seqlen : limits.tokens;
}

struct Conv {
  Tensor weight, bias, history_in, history_out, snapshots, output;

  // Whether a snapshot overwrites the history that its sequence reads, and so has to come last.
  [[nodiscard]] GDN_HOST_DEVICE bool overwrites_history(int64_t snapshot_slot,
                                                        int64_t read_slot) const {
    return snapshot_slot == read_slot && snapshots.is(history_in);
  }
};

struct Sequence {
  int64_t index = 0;
  int64_t start = 0;  // its first token, counted through the batch
  int64_t length = 0;
  int64_t read_slot = -1;   // applies to those of state_in and history_in that are present
  int64_t write_slot = -1;  // likewise for state_out and history_out

  // `token` is counted through the batch.
  [[nodiscard]] GDN_HOST_DEVICE bool holds(int64_t token) const {
    return token >= start && token - start < length;
  }
};

// A call's sequences and their slots.
struct Batch {
  Operation operation = {};
  int64_t tokens = 0;  // with the padding; in a commit 0, as the journal knows
  int64_t sequences = 0;
  int64_t longest = 0;  // the most tokens that a sequence may have; in a commit 0

  bool writes_slots = false;  // it has a state_out or a history_out
  bool in_place = true;       // each of those is the buffer that is read

  Tensor cu_seqlens;  // absent: every sequence has `longest` tokens
  Tensor read_slots, write_slots, last_accepted;

  // The tokens from here on belong to no sequence.
  [[nodiscard]] GDN_HOST_DEVICE int64_t first_padding_token() const {
    return cu_seqlens ? cu_seqlens.index(sequences) : tokens;
  }

  // With the slots that the caller named, which are for the checks alone.
  [[nodiscard]] GDN_HOST_DEVICE Sequence named_sequence(int64_t n) const {
    const int64_t start = cu_seqlens ? cu_seqlens.index(n) : n * longest;
    const int64_t end = cu_seqlens ? cu_seqlens.index(n + 1) : start + longest;
    // Unsigned, since bounds in a GPU's memory are checked after this and may be anything.
    const auto length = static_cast<int64_t>(static_cast<uint64_t>(end) - start);
    return {n, start, length, read_slots ? read_slots.index(n) : n,
            write_slots ? write_slots.index(n) : n};
  }

  // Whether the call has nothing to compute or write for it: it is padding, or has left the batch.
  [[nodiscard]] GDN_HOST_DEVICE bool is_idle(const Sequence& named) const {
    if (operation.reads_journal && named.write_slot == -1) return true;
    const bool stays =
        operation.reads_journal ? last_accepted.index(named.index) == -1 : named.length == 0;
    return stays && (!writes_slots || named.write_slot == -1 ||
                     (in_place && named.read_slot == named.write_slot));
  }

  // An idle sequence has no slots, since those that it names may be in use by another.
  [[nodiscard]] GDN_HOST_DEVICE Sequence with_used_slots(Sequence named) const {
    if (is_idle(named)) named.read_slot = named.write_slot = -1;
    return named;
  }

  [[nodiscard]] GDN_HOST_DEVICE Sequence sequence(int64_t n) const {
    return with_used_slots(named_sequence(n));
  }
};

struct Inputs {
  Tensor q, k, v, g, beta, A_log, dt_bias;

  [[nodiscard]] GDN_HOST_DEVICE const Tensor& input(Qkv qkv) const {
    if (qkv == kQuery) return q;
    return qkv == kKey ? k : v;
  }
};

struct Parents {
  Tensor parent_ids;

  // Both tokens are counted from the sequence's start; -1 is the incoming state.
  [[nodiscard]] GDN_HOST_DEVICE int64_t parent(const Sequence& sequence, int64_t token) const {
    return parent_ids ? parent_ids.index(sequence.start + token, sequence.index) : token - 1;
  }
};

struct SnapshotList {
  int64_t snapshot_count = 0;
  Tensor snapshot_at, snapshot_slots;

  [[nodiscard]] GDN_HOST_DEVICE int64_t snapshot_slot(int64_t m) const {
    return snapshot_slots ? snapshot_slots.index(m) : m;
  }
};

struct Gradients {
  Tensor d_o, d_state_out;
  Tensor d_q, d_k, d_v, d_g, d_beta, d_state_in, d_A_log, d_dt_bias;
};

// Tensors that the operation does not use are absent: a verify has no state_out, for one.
// Shapes, bounds and overlaps have been checked. So have the values of indices in host memory;
// those on a GPU are for its kernels to check, each of which takes only the parts that it needs.
struct Problem : Batch, Inputs, Parents, SnapshotList, Gradients {
  Options options;
  bool snapshots_in_pool = false;  // some go to a buffer that is read

  Tensor o, state_in, state_out, snapshots;
  Conv conv[kQkvCount];
  Tensor z, norm_weight;
  std::byte* journal = nullptr;
  size_t journal_bytes = 0;

  // Whether its sequences are held to GDN_MAX_DRAFTS tokens.
  [[nodiscard]] bool has_drafts() const { return operation.writes_journal || parent_ids; }

  [[nodiscard]] bool needs_room_for_drafts() const { return journal != nullptr || parent_ids; }

  // The least that cover it.
  [[nodiscard]] gdn_limits limits(int threads) const {
    const int drafts = needs_room_for_drafts() ? 1 : 0;
    // The norm alone keeps nothing for a token, and knows of no max_seqlen.
    const int64_t held = operation.sized_by == SizedBy::kValues ? 0 : tokens;
    const int backward = operation.differentiates ? 1 : 0;
    return {
        sizeof(gdn_limits), held, sequences, snapshot_count, threads, drafts, longest, backward};
  }

  [[nodiscard]] bool has_compact_states() const {
    return state_in.is_compact() || state_out.is_compact() || snapshots.is_compact();
  }

  [[nodiscard]] bool normalizes() const { return options.gated_norm && o; }

  // Whether a snapshot overwrites the state that its sequence reads, and so has to come last.
  [[nodiscard]] bool overwrites_state(int64_t slot, int64_t read_slot) const {
    return slot == read_slot && snapshots.is(state_in);
  }

  [[nodiscard]] bool writes_state(const Sequence& sequence) const {
    return state_out && sequence.write_slot >= 0;
  }
};

}  // namespace gdn
