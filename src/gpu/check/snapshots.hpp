// Checks the snapshots of one sequence, and links them into their lists.
#pragma once

#include "gpu/check/sequences.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct SnapshotRules {
  SnapshotList list;
  SnapshotLinks links;
  SlotRange slots;
  bool among_reads, among_writes;  // whether they go to a buffer that is read, or written

  SnapshotRules(const Problem& problem, SnapshotLinks tables)
      : list(static_cast<const SnapshotList&>(problem)),
        links(tables),
        slots(problem, &Problem::snapshots, &Conv::snapshots),
        among_reads(problem.snapshots_in_pool),
        among_writes(problem.snapshots.is(problem.state_out)) {
    for (const Conv& conv : problem.conv) among_writes |= conv.snapshots.is(conv.history_out);
  }

  GDN_DEVICE void clear(const Sequence& sequence, const Block& block) const {
    share(block, sequence.length,
          [&](int64_t token) { as_global(links.first_of_token)[sequence.start + token] = -1; });
  }

  // `entry` is in shared memory.
  GDN_DEVICE void link(Entry& entry, const Block& block) const {
    share(block, list.snapshot_count, [&](int64_t m) {
      const int64_t slot = list.snapshot_slot(m);
      const int64_t token = list.snapshot_at.index(m);
      if (slot == -1 || !entry.sequence.holds(token)) return;
      if (among_reads && slot == entry.sequence.read_slot) atomic_exchange(&entry.own_snapshot, m);
      as_global(links.next_of_token)[m] =
          atomic_exchange(&as_global(links.first_of_token)[token], m);
      as_global(links.next_of_sequence)[m] = atomic_exchange(&entry.first_snapshot, m);
    });
  }

  // These return this thread's part of the faults. The sequences end at token `covered`.

  [[nodiscard]] GDN_DEVICE int find_strays(int64_t covered, const Block& block) const {
    int faults = 0;
    share(block, list.snapshot_count, [&](int64_t m) {
      if (list.snapshot_slot(m) != -1 && !is_within(m, covered)) faults = GDN_FAULT_SNAPSHOT_AT;
    });
    return faults;
  }

  [[nodiscard]] GDN_DEVICE int check_slots(const Entry& entry, const SequenceRules& rules,
                                           int64_t covered, const Block& block) const {
    bool bad = false;
    GDN_NO_UNROLL
    for (int32_t m = entry.first_snapshot; m >= 0; m = as_global(links.next_of_sequence)[m]) {
      const int64_t slot = list.snapshot_slot(m);
      bad |= !slots.accepts(slot);
      if (!slots.has(slot)) continue;
      share(block, list.snapshot_slots ? list.snapshot_count : 0, [&](int64_t other) {
        bad |= list.snapshot_slots.index(other) == slot && other != m && is_within(other, covered);
      });
      share(block, among_reads || among_writes ? rules.batch.sequences : 0, [&](int64_t n) {
        const Sequence user = rules.alone(n).sequence;
        bad |= among_reads && user.read_slot == slot && n != entry.sequence.index;
        bad |= among_writes && user.write_slot == slot;
      });
    }
    return bad ? GDN_FAULT_SNAPSHOT_SLOTS : 0;
  }

 private:
  [[nodiscard]] GDN_DEVICE bool is_within(int64_t m, int64_t covered) const {
    const int64_t token = list.snapshot_at.index(m);
    return token >= 0 && token < covered;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
