// The first kernel of a call checks the indices that the host cannot see, and fills the Schedule.
// That is one block's work, so that its phases can be ordered by barriers within one launch.
#pragma once

#include "gpu/check/journal_index.hpp"
#include "gpu/check/padding.hpp"
#include "gpu/check/slots.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class CheckKernel {
 public:
  static constexpr int kMaxThreads = 512;
  static constexpr int kMinBlocks = 1;

  static Grid grid(const Job& job) {
    const Problem& problem = job.problem;
    const int64_t work = problem.snapshot_count > 0
                             ? greater(problem.tokens, problem.snapshot_count)
                             : problem.sequences;
    return {1 + job.padding_blocks,
            static_cast<int>(lesser<int64_t>(round_up<int64_t>(work + 1, 64), kMaxThreads))};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    if (block.index > 0) {
      return Padding::zero(job.problem, block, static_cast<int>(block.index - 1),
                           job.padding_blocks);
    }
    const CheckKernel kernel(job, block);
    kernel.clear_tables();
    barrier();
    kernel.list_sequences();
    barrier();
    if (job.schedule.totals->broken_cu_seqlens != 0) {
      if (block.thread == 0) kernel.drop_overlapping_sequences();
      barrier();
    }
    kernel.check_sequences();
    kernel.link_snapshots();
    barrier();
    kernel.check_clashes();
    barrier();
    kernel.assign_work();
  }

 private:
  GDN_DEVICE CheckKernel(const Job& job, const Block& block)
      : job_(job), problem_(job.problem), schedule_(job.schedule), block_(block), slots_(job) {}

  template <class Body>
  GDN_DEVICE void share(int64_t count, Body body) const {
    GDN_NO_UNROLL
    for (int64_t i = block_.thread; i < count; i += block_.threads) body(i);
  }

  GDN_DEVICE void report(int faults) const {
    if (faults != 0 && job_.status_word != nullptr) atomic_or(job_.status_word, faults);
  }

  GDN_DEVICE void skip(int64_t n, int faults) const {
    if (faults != 0) atomic_or(&schedule_.entries[n].faults, faults);
  }

  [[nodiscard]] GDN_DEVICE bool reads_journal() const { return problem_.operation.reads_journal; }

  GDN_DEVICE void clear_tables() const {
    if (block_.thread == 0) *schedule_.totals = {0, 0, 0, 0};
    slots_.clear(block_);
    if (schedule_.first_snapshot == nullptr) return;
    share(problem_.tokens, [&](int64_t token) { schedule_.first_snapshot[token] = -1; });
  }

  [[nodiscard]] GDN_DEVICE bool has_valid_bounds(int64_t n) const {
    if (!problem_.cu_seqlens) return true;
    const int64_t start = problem_.cu_seqlens.index(n);
    const int64_t end = problem_.cu_seqlens.index(n + 1);
    return 0 <= start && start <= end && end <= problem_.tokens && (n > 0 || start == 0);
  }

  GDN_DEVICE void list_sequences() const {
    if (problem_.sequences == 0 && problem_.first_padding_token() != 0)
      report(GDN_FAULT_CU_SEQLENS);
    share(problem_.sequences, [&](int64_t n) {
      if (reads_journal()) {
        schedule_.entries[n] = read_journal_sequence(problem_, n);
      } else if (has_valid_bounds(n)) {
        schedule_.entries[n] = {problem_.sequence(n), 0};
      } else {
        schedule_.entries[n] = {{n, 0, 0, -1, -1}, GDN_FAULT_CU_SEQLENS};
        atomic_or(&schedule_.totals->broken_cu_seqlens, 1);
      }
    });
  }

  // Around a bad entry of cu_seqlens, sequences that look valid can still claim the same tokens.
  GDN_DEVICE void drop_overlapping_sequences() const {
    int64_t end = 0;
    GDN_NO_UNROLL
    for (int64_t n = 0; n < problem_.sequences; ++n) {
      Entry& entry = schedule_.entries[n];
      if (entry.faults != 0 || entry.sequence.start < end) {
        entry = {{n, end, 0, -1, -1}, GDN_FAULT_CU_SEQLENS};
      }
      end = entry.sequence.start + entry.sequence.length;
    }
  }

  [[nodiscard]] GDN_DEVICE int draft_faults(const Sequence& sequence) const {
    if (problem_.cu_seqlens && sequence.length > problem_.longest) return GDN_FAULT_CU_SEQLENS;
    if (!problem_.has_drafts()) return 0;
    if (sequence.length > GDN_MAX_DRAFTS) return GDN_FAULT_CU_SEQLENS;
    int faults = 0;
    for (int64_t token = 0; token < sequence.length; ++token) {
      const int64_t parent = problem_.parent(sequence, token);
      if (parent < -1 || parent >= token) faults = GDN_FAULT_PARENT_IDS;
    }
    return faults;
  }

  GDN_DEVICE void check_sequences() const {
    share(problem_.sequences, [&](int64_t n) {
      const Sequence sequence = schedule_.entries[n].sequence;
      int faults = slots_.count(sequence) | draft_faults(sequence);
      if ((faults | schedule_.entries[n].faults) == 0) {
        if (!reads_journal()) {
          faults = slots_.out_of_range(problem_.named_sequence(n));  // also those of padding
        } else if (sequence.length > 0 && is_stale(problem_, sequence)) {
          faults = GDN_FAULT_JOURNAL;
        }
      }
      skip(n, faults);
    });
  }

  // The sequence that holds the token of snapshot m, or -1.
  [[nodiscard]] GDN_DEVICE int64_t snapshot_owner(int64_t m) const {
    const int64_t token = problem_.snapshot_at.index(m);
    if (token < 0 || token >= problem_.tokens || problem_.sequences == 0) return -1;
    const int64_t n = job_.sequence_at(token);
    return schedule_.entries[n].sequence.holds(token) ? n : -1;
  }

  GDN_DEVICE void link_snapshots() const {
    share(problem_.snapshot_count, [&](int64_t m) {
      const int64_t slot = problem_.snapshot_slot(m);
      if (slot == -1) return;
      const int64_t n = snapshot_owner(m);
      if (n < 0) return report(GDN_FAULT_SNAPSHOT_AT);
      skip(n, slots_.count_snapshot(slot));
      if (problem_.snapshots_in_pool && slot == schedule_.entries[n].sequence.read_slot) {
        atomic_exchange(&schedule_.entries[n].own_snapshot, m);
      }
      const int64_t token = problem_.snapshot_at.index(m);
      schedule_.next_snapshot[m] = atomic_exchange(&schedule_.first_snapshot[token], m);
    });
  }

  GDN_DEVICE void check_clashes() const {
    share(problem_.sequences,
          [&](int64_t n) { skip(n, slots_.clashes(schedule_.entries[n].sequence)); });
    share(problem_.snapshot_count, [&](int64_t m) {
      const int64_t n = snapshot_owner(m);
      if (n < 0) return;
      skip(n, slots_.snapshot_clashes(problem_.snapshot_slot(m), schedule_.entries[n].sequence));
    });
  }

  // Where a sequence's chunks lie in the workspace varies from run to run; no result depends on it.
  GDN_DEVICE void assign_chunks(const Sequence& sequence) const {
    const auto count = pieces<int64_t>(sequence.length, kChunk);
    const int64_t first = atomic_add(&schedule_.totals->chunks, count);
    schedule_.scans[atomic_add(&schedule_.totals->scans, 1)] = {sequence, first};
    for (int64_t i = 0; i < count; ++i) {
      schedule_.chunks[first + i] = {sequence.index, sequence.start + i * kChunk,
                                     lesser<int64_t>(kChunk, sequence.length - i * kChunk), -1, -1};
    }
  }

  GDN_DEVICE void plan_walk(const Sequence& sequence) const {
    if (!problem_.operation.runs_recurrence) return;
    order_tree(problem_, sequence, job_.tree_nodes(sequence),
               schedule_.tree_visits + sequence.start);
    schedule_.entries[sequence.index].first_fork_slot =
        atomic_add(&schedule_.totals->fork_slots, fork_levels(sequence.length));
  }

  GDN_DEVICE void assign_work() const {
    if (job_.writes_journal() && block_.thread == 0) write_journal_header(job_);
    share(problem_.sequences, [&](int64_t n) {
      const Entry entry = schedule_.entries[n];
      report(entry.faults);
      if (job_.writes_journal()) write_journal_sequence(job_, entry);
      if (entry.faults != 0) return;
      if (job_.takes_chunks(entry.sequence.length)) assign_chunks(entry.sequence);
      if (job_.is_large_tree(entry.sequence)) plan_walk(entry.sequence);
    });
  }

  const Job& job_;
  const Problem& problem_;
  const Schedule& schedule_;
  const Block& block_;
  SlotChecker slots_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
