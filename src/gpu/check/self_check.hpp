// Lets the first kernel of a call that has only bounds and slots to check do without the checking
// kernel. Each block holds its own sequence against the others.
#pragma once

#include "gpu/check/padding.hpp"
#include "gpu/check/sequences.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct SelfCheck {
  struct alignas(16) Room {
    int faults[4];  // for blocks of up to four subwarps
  };

  SequenceRules rules;
  Entry* entries;
  bool needed;  // else the entries are there already
  // The caller's o, and the blocks at the end of the grid that zero its padding.
  Tensor o;
  int64_t first_padding_block;
  int padding_blocks;

  [[nodiscard]] int64_t blocks() const { return first_padding_block + padding_blocks; }

  // Whether this block was one for the padding.
  [[nodiscard]] GDN_DEVICE bool zeroes_padding(const Options& options, const Block& block) const {
    if (block.index < first_padding_block) return false;
    Padding(rules, block.index - first_padding_block, padding_blocks, block)
        .zero(o, options, kValue, block);
    return true;
  }

  // What the entry names may be read at once, but nothing is written before `settle`.
  [[nodiscard]] GDN_DEVICE Entry open(int64_t n) const {
    Entry entry = needed ? rules.alone(n) : entries[n];
    if (entry.faults != 0) entry.sequence = SequenceRules::nothing(n);
    return entry;
  }

  // This thread's part of the faults against the others.
  [[nodiscard]] GDN_DEVICE int survey(const Entry& entry, const Block& block) const {
    int faults = entry.faults;
    if (!needed || faults != 0 || !rules.has_indices()) return faults;
    share(block, rules.batch.sequences,
          [&](int64_t n) { faults |= rules.against(entry.sequence, rules.alone(n).sequence); });
    return faults;
  }

  // A barrier. Returns whether the sequence is served. The block that `leads` it tells the caller
  // and the later kernels.
  [[nodiscard]] GDN_DEVICE bool settle(Entry entry, int faults, bool leads, Room& room,
                                       const Block& block) const {
    entry.faults = any_faults(faults, room.faults, block);
    if (needed && leads && block.thread == 0) {
      *in_global_memory(entries + entry.sequence.index) = entry;
      rules.report(entry.faults);
    }
    return entry.faults == 0;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
