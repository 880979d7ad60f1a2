// Writes the convolution's histories. A block takes one head of a sequence, and a thread a channel.
// They may be updated in place, so this comes after everything else that reads them.
#pragma once

#include "gpu/layer/window.hpp"
#include "gpu/schedule.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct Histories {
  struct Buffers {
    Tensor tokens, in, out, snapshots;
  };

  Buffers buffers[kQkvCount];
  Parents parents;
  SnapshotList snapshots;
  const int32_t* next_snapshot;
  std::byte* journal;  // that of a commit, whose tokens are there
  Tensor last_accepted;

  Histories(const Problem& problem, const SnapshotLinks& links)
      : parents(static_cast<const Parents&>(problem)),
        snapshots(static_cast<const SnapshotList&>(problem)),
        next_snapshot(links.next_of_sequence),
        journal(problem.operation.reads_journal ? problem.journal : nullptr),
        last_accepted(problem.last_accepted) {
    for (const Qkv qkv : {kQuery, kKey, kValue}) {
      const Conv& conv = problem.conv[qkv];
      buffers[qkv] = {problem.input(qkv), conv.history_in, conv.history_out, conv.snapshots};
    }
  }

  [[nodiscard]] bool are_wanted() const {
    bool wanted = false;
    for (const Buffers& of : buffers) wanted = wanted || of.out || of.snapshots;
    return wanted;
  }

  GDN_DEVICE void write(const Entry& entry, QkvHead where, const Options& options, Heads heads,
                        const Block& block) const {
    const Buffers& own = buffers[where.qkv];
    const Sequence sequence = entry.sequence;
    const bool commits = journal != nullptr;
    if (commits && sequence.write_slot < 0) return;
    const int channels = heads.dim(where.qkv);
    GDN_NO_UNROLL
    for (int channel = block.thread; channel < channels; channel += block.threads) {
      Window window = {token_strand(own.tokens, sequence, where.head, channel),
                       tap_strand(own.in, sequence.read_slot, where.head, channel),
                       options.conv_width};
      Lineage lineage(parents, sequence.index, sequence.start);
      if (commits) {
        const Journal verified = Journal::open(journal, options);
        window.tokens =
            raw_rows(verified, where, sequence.start, 1, channels).transposed().strand(channel);
        lineage = {verified, sequence.start};
      }
      for_each_history(entry, own, [&](const Tensor& to, int64_t slot, int64_t newest) {
        window.store_history(tap_strand(to, slot, where.head, channel), lineage, newest);
      });
    }
  }

 private:
  // A thread reads and writes only its own channels, so all that counts is that the one which
  // overwrites the incoming history comes last.
  template <class Store>
  GDN_DEVICE void for_each_history(const Entry& entry, const Buffers& own, Store store) const {
    const Sequence& sequence = entry.sequence;
    const auto store_snapshot = [&](int32_t m) {
      store(own.snapshots, snapshots.snapshot_slot(m),
            snapshots.snapshot_at.index(m) - sequence.start);
    };
    const int32_t overwriting = own.snapshots.is(own.in) ? entry.own_snapshot : -1;
    GDN_NO_UNROLL
    for (int32_t m = entry.first_snapshot; m >= 0; m = as_global(next_snapshot)[m]) {
      if (m != overwriting) store_snapshot(m);
    }
    store(own.out, sequence.write_slot,
          journal != nullptr ? last_accepted.index(sequence.index) : sequence.length - 1);
    if (overwriting >= 0) store_snapshot(overwriting);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
