// What every kernel receives: the problem, and where its tables lie in the workspace.
#pragma once

#include "core/journal.hpp"
#include "core/kernel.hpp"
#include "core/tree_order.hpp"
#include "gpu/basics.hpp"
#include "gpu/chunked/records.hpp"

namespace gdn::gpu {

// The recurrent kernel reaches a branch of a small tree by replaying its ancestors. In a larger one
// it keeps the states of forks in the workspace, at as many levels as leave only small subtrees.
constexpr int kSmallTree = 64;

GDN_HOST_DEVICE constexpr int fork_levels(int64_t nodes) {
  int levels = 0;
  while (nodes > kSmallTree << levels) ++levels;
  return levels;
}

struct Entry {
  Sequence sequence;
  int32_t faults;             // gdn_fault bits; a sequence with any is skipped
  int32_t own_snapshot = -1;  // the one that goes to the slot which it reads
  int64_t first_fork_slot = 0;
};

struct ScanTask {
  Sequence sequence;
  int64_t first_chunk;
};

struct Totals {
  int64_t scans, chunks, fork_slots;
  int32_t broken_cu_seqlens;
};

// How often a call uses one slot.
struct SlotUse {
  int64_t slot;  // -1 in a free cell of the table
  int64_t reads, writes, snapshots;
};

// The call's indices once the first kernel has checked them. Other kernels trust it.
struct Schedule {
  Totals* totals;
  Entry* entries;    // by rising start; null if the call has no index to check
  ScanTask* scans;   // the sequences that take the chunked kernel, in no particular order
  Sequence* chunks;  // their chunks, each as a stretch of its sequence
  // The snapshots of each token, as a linked list that ends at -1. Null in a call without any.
  int32_t* first_snapshot;
  int32_t* next_snapshot;
  SlotUse* slot_uses;  // a hash table; null if no slots can clash
  int64_t slot_cells;  // a power of two
  // For large trees: what order_tree gives, at each sequence's start.
  TreeNode* tree_nodes;
  TreeVisit* tree_visits;
};

struct Job {
  Problem problem;
  Lengths chunked;
  Schedule schedule;
  ChunkStore store;
  Tensor fork_states;
  int32_t* status_word;
  int padding_blocks = 0;
  int scan_stages = 0;
  int scanning_warps = 0;

  [[nodiscard]] GDN_HOST_DEVICE Entry entry(int64_t n) const {
    return schedule.entries != nullptr ? schedule.entries[n] : Entry{problem.sequence(n), 0};
  }

  // The last sequence that starts at or before `token`. It holds the token unless there are faults.
  [[nodiscard]] GDN_HOST_DEVICE int64_t sequence_at(int64_t token) const {
    if (!problem.cu_seqlens) return token / (problem.tokens / problem.sequences);
    int64_t low = 0;
    for (int64_t high = problem.sequences; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (schedule.entries[middle].sequence.start <= token ? low : high) = middle;
    }
    return low;
  }

  // The sequence that holds `token`, with faults if that is skipped or there is none.
  [[nodiscard]] GDN_HOST_DEVICE Entry entry_at(int64_t token) const {
    Entry found = entry(sequence_at(token));
    if (!found.sequence.holds(token)) found.faults |= GDN_FAULT_CU_SEQLENS;
    return found;
  }

  [[nodiscard]] GDN_HOST_DEVICE bool takes_chunks(int64_t length) const {
    return length > 0 && chunked.holds(length);
  }

  [[nodiscard]] GDN_HOST_DEVICE bool is_large_tree(const Sequence& sequence) const {
    return problem.parent_ids && sequence.length > kSmallTree;
  }

  // Each sequence has one node more than it has tokens.
  [[nodiscard]] GDN_HOST_DEVICE TreeNode* tree_nodes(const Sequence& sequence) const {
    return schedule.tree_nodes + sequence.start + sequence.index;
  }

  [[nodiscard]] GDN_HOST_DEVICE int32_t first_snapshot(int64_t token) const {
    return schedule.first_snapshot != nullptr ? schedule.first_snapshot[token] : -1;
  }

  [[nodiscard]] GDN_HOST_DEVICE bool writes_journal() const {
    return problem.operation.writes_journal;
  }

  // The journal that a verify is writing.
  [[nodiscard]] GDN_HOST_DEVICE Journal new_journal() const {
    return {problem.journal, problem.options, problem.sequences, problem.tokens};
  }
};

static_assert(sizeof(Job) + sizeof(int64_t) <= 4096, "the limit on a kernel's arguments");

}  // namespace gdn::gpu
