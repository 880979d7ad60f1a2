// Finds slots that are out of range, or that one sequence writes while another uses them.
#pragma once

#include "gpu/job.hpp"
#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A slot number applies to a state buffer and to the three history buffers that go with it.
struct SlotBuffers {
  const Problem& problem;
  Tensor Problem::*state;
  Tensor Conv::*history;

  [[nodiscard]] GDN_DEVICE const Tensor& buffer(int i) const {
    return i == kQkvCount ? problem.*state : problem.conv[i].*history;
  }

  [[nodiscard]] GDN_DEVICE bool is_present() const {
    return buffer(0) || buffer(1) || buffer(2) || buffer(kQkvCount);
  }

  [[nodiscard]] GDN_DEVICE bool accepts(int64_t slot) const {
    bool fits = slot >= -1;
    GDN_UNROLL
    for (int i = 0; i <= kQkvCount; ++i) fits = fits && (!buffer(i) || slot < buffer(i).rows);
    return fits;
  }

  [[nodiscard]] GDN_DEVICE bool shares_pool_with(const SlotBuffers& other) const {
    bool shared = false;
    GDN_UNROLL
    for (int i = 0; i <= kQkvCount; ++i) {
      shared = shared || buffer(i).is(other.buffer(i));
    }
    return shared;
  }
};

// First `clear`, then every `count`, then every `clashes`, with barriers between them. Counting
// first makes the verdicts independent of the threads' order: of two users of a slot, the one that
// writes it is at fault.
class SlotChecker {
 public:
  GDN_DEVICE explicit SlotChecker(const Job& job)
      : uses_(job.schedule.slot_uses),
        cells_(job.schedule.slot_cells),
        in_{job.problem, &Problem::state_in, &Conv::history_in},
        out_{job.problem, &Problem::state_out, &Conv::history_out},
        snapshots_{job.problem, &Problem::snapshots, &Conv::snapshots} {}

  GDN_DEVICE void clear(const Block& block) const {
    for (int64_t i = block.thread; i < cells_; i += block.threads) uses_[i] = {-1, 0, 0, 0};
  }

  // These return gdn_fault bits.

  [[nodiscard]] GDN_DEVICE int out_of_range(const Sequence& sequence) const {
    return (in_.accepts(sequence.read_slot) ? 0 : GDN_FAULT_READ_SLOTS) |
           (out_.accepts(sequence.write_slot) ? 0 : GDN_FAULT_WRITE_SLOTS);
  }

  [[nodiscard]] GDN_DEVICE int count(const Sequence& sequence) const {
    count(in_, sequence.read_slot, &SlotUse::reads);
    count(out_, sequence.write_slot, &SlotUse::writes);
    return out_of_range(sequence);
  }

  [[nodiscard]] GDN_DEVICE int count_snapshot(int64_t slot) const {
    count(snapshots_, slot, &SlotUse::snapshots);
    return snapshots_.accepts(slot) ? 0 : GDN_FAULT_SNAPSHOT_SLOTS;
  }

  [[nodiscard]] GDN_DEVICE int clashes(const Sequence& sequence) const {
    if (!is_counted(out_, sequence.write_slot)) return 0;
    const SlotUse& use = use_of(sequence.write_slot);
    const int own_reads = sequence.read_slot == sequence.write_slot ? 1 : 0;
    const bool clash = use.writes > 1 || (out_.shares_pool_with(in_) && use.reads > own_reads);
    return clash ? GDN_FAULT_WRITE_SLOTS : 0;
  }

  [[nodiscard]] GDN_DEVICE int snapshot_clashes(int64_t slot, const Sequence& owner) const {
    if (!is_counted(snapshots_, slot)) return 0;
    const SlotUse& use = use_of(slot);
    const int own_reads = owner.read_slot == slot ? 1 : 0;
    const bool clash = use.snapshots > 1 ||
                       (snapshots_.shares_pool_with(in_) && use.reads > own_reads) ||
                       (snapshots_.shares_pool_with(out_) && use.writes > 0);
    return clash ? GDN_FAULT_SNAPSHOT_SLOTS : 0;
  }

 private:
  [[nodiscard]] GDN_DEVICE bool is_counted(const SlotBuffers& buffers, int64_t slot) const {
    return cells_ > 0 && slot >= 0 && buffers.is_present() && buffers.accepts(slot);
  }

  GDN_DEVICE void count(const SlotBuffers& buffers, int64_t slot, int64_t SlotUse::*counter) const {
    if (is_counted(buffers, slot)) atomic_add(&(use_of(slot).*counter), 1);
  }

  // Open addressing, in a table that is never more than half full.
  [[nodiscard]] GDN_DEVICE SlotUse& use_of(int64_t slot) const {
    for (uint64_t probe = static_cast<uint64_t>(slot) * 0x9e3779b97f4a7c15U >> 24;; ++probe) {
      SlotUse& use = uses_[probe & (cells_ - 1)];
      const int64_t found = atomic_compare_exchange(&use.slot, -1, slot);
      if (found == -1 || found == slot) return use;
    }
  }

  SlotUse* uses_;
  int64_t cells_;
  SlotBuffers in_, out_, snapshots_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
