// The journal's index: a verify writes it, and a commit trusts it only after checking it.
#pragma once

#include "gpu/job.hpp"
#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A hash of a few numbers of the state. It is 0 only if no state is read.
GDN_DEVICE uint64_t state_mark(const Problem& problem, int64_t slot) {
  if (!problem.state_in || slot < 0) return 0;
  constexpr int kSamples = 8;
  const Options& options = problem.options;
  uint64_t hash = 0;
  for (int i = 0; i < kSamples; ++i) {
    const Plane state = slot_plane(problem.state_in, slot, i * options.value_heads / kSamples,
                                   options.key_dim, options.value_dim);
    const float sample =
        state.get(i * options.key_dim / kSamples, i * options.value_dim / kSamples);
    hash = hash_combine(hash, same_bits<uint32_t>(sample));
  }
  return hash | 1;
}

GDN_DEVICE void write_journal_header(const Job& job) {
  const Problem& problem = job.problem;
  job.new_journal().header() = {journal_signature(problem.options), problem.sequences,
                                problem.tokens, 0};
}

// A skipped sequence gets a length that no commit accepts.
GDN_DEVICE void write_journal_sequence(const Job& job, const Entry& entry) {
  const Journal journal = job.new_journal();
  const Sequence& sequence = entry.sequence;
  if (entry.faults != 0) {
    journal.sequence(sequence.index) = {0, -1, -1, 0};
    return;
  }
  journal.sequence(sequence.index) = {
      sequence.start, sequence.length, sequence.read_slot,
      entry.own_snapshot >= 0 ? kOverwrittenMark : state_mark(job.problem, sequence.read_slot)};
  for (int64_t token = 0; token < sequence.length; ++token) {
    journal.parent(sequence.start + token) = job.problem.parent(sequence, token);
  }
}

GDN_DEVICE bool has_valid_header(const Problem& problem) {
  const auto& header = *reinterpret_cast<const JournalHeader*>(problem.journal);
  return header.signature == journal_signature(problem.options) &&
         header.sequences == problem.sequences && header.tokens >= 0 &&
         header.tokens <= kMaxTokens &&
         static_cast<size_t>(Journal::open(problem.journal, problem.options).bytes()) <=
             problem.journal_bytes;
}

// Sequence n of a commit. Its slots are the commit's own, and still unchecked.
GDN_DEVICE Entry read_journal_sequence(const Problem& problem, int64_t n) {
  if (problem.is_idle(problem.named_sequence(n))) return {problem.sequence(n), 0};
  Entry entry = {problem.sequence(n), GDN_FAULT_JOURNAL};
  if (!has_valid_header(problem)) return entry;
  const Journal journal = Journal::open(problem.journal, problem.options);
  const JournalSequence verified = journal.sequence(n);
  if (verified.length < 0 || verified.length > GDN_MAX_DRAFTS || verified.start < 0 ||
      verified.start > journal.header().tokens - verified.length) {
    return entry;
  }
  entry.sequence.start = verified.start;
  entry.sequence.length = verified.length;
  entry.faults = 0;
  for (int64_t token = 0; token < verified.length; ++token) {
    const int32_t parent = journal.parent(verified.start + token);
    if (parent < -1 || parent >= token) entry.faults |= GDN_FAULT_JOURNAL;
  }
  const int64_t accepted = problem.last_accepted.index(n);
  if (accepted < -1 || accepted >= verified.length) entry.faults |= GDN_FAULT_LAST_ACCEPTED;
  return entry;
}

// Whether the commit starts from another state than the verify did.
GDN_DEVICE bool is_stale(const Problem& problem, const Sequence& sequence) {
  const Journal journal = Journal::open(problem.journal, problem.options);
  const JournalSequence& verified = journal.sequence(sequence.index);
  return verified.read_slot != sequence.read_slot ||
         verified.state_mark != state_mark(problem, sequence.read_slot);
}

}  // namespace gdn::gpu::GDN_PLATFORM
