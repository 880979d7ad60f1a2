// The journal's index: a verify writes it, and a commit trusts it only after checking it.
#pragma once

#include "core/compact.hpp"
#include "core/journal.hpp"
#include "gpu/check/sequences.hpp"
#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct JournalIndex {
  std::byte* data;
  size_t bytes;
  uint64_t signature;
  Tensor state_in;

  explicit JournalIndex(const Problem& problem)
      : data(problem.journal),
        bytes(problem.journal_bytes),
        signature(data != nullptr ? journal_signature(problem.options) : 0),
        state_in(problem.state_in) {}

  GDN_DEVICE void write_header(const Batch& batch) const {
    *reinterpret_cast<JournalHeader*>(data) = {signature, batch.sequences, batch.tokens, 0};
  }

  // A skipped sequence gets a length that no commit accepts.
  GDN_DEVICE void write(const Entry& entry, const Options& options, const Batch& batch,
                        const Parents& parents, const Block& block) const {
    const Journal journal(data, options, batch.sequences, batch.tokens);
    const Sequence& sequence = entry.sequence;
    if (entry.faults != 0) {
      if (block.thread == 0) journal.sequence(sequence.index) = {0, -1, -1, 0};
      return;
    }
    share(block, sequence.length, [&](int64_t token) {
      journal.parent(sequence.start + token) = parents.parent(sequence, token);
    });
    if (block.thread != 0) return;
    journal.sequence(sequence.index) = {
        sequence.start, sequence.length, sequence.read_slot,
        entry.own_snapshot >= 0 ? kOverwrittenMark : state_mark(options, sequence.read_slot)};
  }

  // Gives a sequence of a commit the tokens that were verified. Returns this thread's part of the
  // faults.
  [[nodiscard]] GDN_DEVICE int read(Entry& entry, const Options& options, const Batch& batch,
                                    const Block& block) const {
    Sequence& sequence = entry.sequence;
    if (batch.is_idle(batch.named_sequence(sequence.index))) return 0;
    if (!has_valid_header(options, batch)) return GDN_FAULT_JOURNAL;
    const Journal journal = Journal::open(data, options);
    const JournalSequence verified = journal.sequence(sequence.index);
    if (verified.length < 0 || verified.length > GDN_MAX_DRAFTS || verified.start < 0 ||
        verified.start > journal.header().tokens - verified.length) {
      return GDN_FAULT_JOURNAL;
    }
    sequence.start = verified.start;
    sequence.length = verified.length;
    int faults = 0;
    share(block, verified.length, [&](int64_t token) {
      const int32_t parent = journal.parent(verified.start + token);
      if (!is_valid_parent(parent, token)) faults = GDN_FAULT_JOURNAL;
    });
    const int64_t accepted = batch.last_accepted.index(sequence.index);
    if (accepted < -1 || accepted >= verified.length) return faults | GDN_FAULT_LAST_ACCEPTED;
    if (block.thread != 0 || entry.faults != 0 || verified.length == 0) return faults;
    const bool stale = verified.read_slot != sequence.read_slot ||
                       verified.state_mark != state_mark(options, sequence.read_slot);
    return stale ? GDN_FAULT_JOURNAL : faults;
  }

 private:
  [[nodiscard]] GDN_DEVICE bool has_valid_header(const Options& options, const Batch& batch) const {
    const auto& header = *reinterpret_cast<const JournalHeader*>(data);
    return header.signature == signature && header.sequences == batch.sequences &&
           header.tokens >= 0 && header.tokens <= kMaxTokens &&
           static_cast<size_t>(Journal::open(data, options).bytes()) <= bytes;
  }

  // A hash of a few numbers of the state. It is 0 only if no state is read.
  [[nodiscard]] GDN_DEVICE uint64_t state_mark(const Options& options, int64_t slot) const {
    if (!state_in || slot < 0) return 0;
    constexpr int kSamples = 8;
    Array<Fetched, kSamples> samples;
    GDN_UNROLL
    for (int i = 0; i < kSamples; ++i) {
      const int head = i * options.value_heads / kSamples;
      const int column = i * options.value_dim / kSamples;
      if (state_in.is_compact()) {
        const CompactHead record(state_in, slot, head, options.key_dim, options.value_dim);
        samples[i] = {record.sample(i % CompactHead::kSamples, column)};
      } else {
        samples[i] = slot_plane(state_in, slot, head, options.key_dim, options.value_dim)
                         .fetch(i * options.key_dim / kSamples, column);
      }
    }
    uint64_t hash = 0;
    GDN_UNROLL
    for (int i = 0; i < kSamples; ++i)
      hash = hash_combine(hash, same_bits<uint32_t>(samples[i].value()));
    return hash | 1;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
