#include "api/journal_index.hpp"

#include <algorithm>
#include <cstring>

#include "api/error.hpp"
#include "core/compact.hpp"
#include "core/journal.hpp"
#include "core/snapshots.hpp"

namespace gdn {
namespace {

bool reads_state(const Problem& problem, int64_t slot) { return problem.state_in && slot >= 0; }

// A mark hashes a few cache lines of a few heads, since a state is usually far from the cache.
constexpr int kLines = 4;
constexpr int kLineElements = 16;

uint64_t compact_mark(const Problem& problem, int64_t slot) {
  const Options& options = problem.options;
  uint64_t mark = 0;
  for (const int head : {0, options.value_heads / 2}) {
    const CompactHead record(problem.state_in, slot, head, options);
    for (int i = 0; i < CompactHead::kSamples * kLineElements; ++i) {
      mark = hash_combine(mark, record.sample(i / kLineElements, i % kLineElements));
    }
  }
  return mark;
}

uint64_t plain_mark(const Problem& problem, int64_t slot) {
  const Options& options = problem.options;
  const Tensor& state = problem.state_in;
  const bool kv = options.state_layout == GDN_STATE_LAYOUT_KV;
  const int rows = kv ? options.key_dim : options.value_dim;
  const int columns = std::min(kv ? options.value_dim : options.key_dim, kLineElements);
  const int64_t element = element_bytes(state.dtype);
  const int64_t row_bytes = (kv ? state.channel_stride : state.inner_stride) * element;
  const int64_t column_bytes = (kv ? state.inner_stride : state.channel_stride) * element;

  uint64_t mark = 0;
  for (int line = 0; line < kLines; ++line) {
    const std::byte* row =
        state.at(slot, line * options.value_heads / kLines) + line * rows / kLines * row_bytes;
    for (int column = 0; column < columns; ++column) {
      uint32_t bits = 0;
      if (element == 4) {
        std::memcpy(&bits, row + column * column_bytes, 4);
      } else {
        std::memcpy(&bits, row + column * column_bytes, 2);
      }
      mark = hash_combine(mark, bits);
    }
  }
  return mark;
}

// It is 0 only if no state is read.
uint64_t state_mark(const Problem& problem, int64_t slot) {
  if (!reads_state(problem, slot)) return 0;
  return (problem.state_in.is_compact() ? compact_mark : plain_mark)(problem, slot) | 1;
}

bool refuse_damaged() {
  return refuse("journal: found a damaged index, expected it as gdn_verify left it");
}

bool check_header(const Problem& commit) {
  const JournalHeader& header = Journal(commit.journal, commit.options, 0, 0).header();
  if (header.signature != journal_signature(commit.options)) {
    return refuse("journal: found no verify's signature for this plan's options, ",
                  "expected a journal that gdn_verify filled with the same options");
  }
  if (header.sequences != commit.sequences) {
    return refuse("last_accepted: found ", commit.sequences, " entries, expected the journal's ",
                  header.sequences, " sequences");
  }
  if (header.tokens < 0 || header.tokens > kMaxTokens) return refuse_damaged();
  const int64_t needed = Journal::open(commit.journal, commit.options).bytes();
  return commit.journal_bytes >= static_cast<uint64_t>(needed) ||
         refuse("journal_bytes: found ", commit.journal_bytes, ", expected at least the ", needed,
                " that the verify wrote");
}

bool is_sound(const Journal& journal, const JournalSequence& entry, int64_t start) {
  if (entry.start != start || entry.length < 0 || entry.length > GDN_MAX_DRAFTS ||
      entry.length > journal.header().tokens - start) {
    return false;
  }
  for (int64_t token = 0; token < entry.length; ++token) {
    const int32_t parent = journal.parent(start + token);
    if (!is_valid_parent(parent, token)) return false;
  }
  return true;
}

bool check_sequence(const Problem& commit, int64_t n, const JournalSequence& entry,
                    bool states_at_rest) {
  const Sequence sequence = commit.named_sequence(n);
  if (commit.is_idle(sequence)) return true;
  const int64_t accepted = commit.last_accepted.index(n);
  if (accepted < -1 || accepted >= entry.length) {
    return refuse("last_accepted[", n, "]: found ", accepted, ", expected -1 or one of the ",
                  entry.length, " tokens that the sequence verified, counted from 0");
  }
  if (entry.length == 0) return true;
  const int64_t slot = sequence.read_slot;
  if (slot != entry.read_slot) {
    return refuse("read_slots[", n, "]: found ", slot, ", expected ", entry.read_slot,
                  ", which the journal's verify read");
  }
  if (entry.state_mark == kOverwrittenMark) {
    return refuse("journal: found that the verify put a snapshot into slot ", slot,
                  ", which sequence ", n, " read, expected that state to be left for the commit");
  }
  if (reads_state(commit, slot) != (entry.state_mark != 0)) {
    return refuse("state_in: found ", commit.state_in ? "a view" : "no view",
                  ", expected what the journal's verify had");
  }
  return !states_at_rest || state_mark(commit, slot) == entry.state_mark ||
         refuse("journal: found that the state of sequence ", n, " (slot ", slot,
                ") has changed since the verify, expected a journal that is neither stale nor "
                "already committed");
}

}  // namespace

void write_journal_index(const Problem& verify, std::span<const int64_t> snapshot_order) {
  const Journal journal = new_journal(verify);
  journal.header() = {journal_signature(verify.options), verify.sequences, verify.tokens, 0};
  for (int64_t n = 0; n < verify.sequences; ++n) {
    const Sequence sequence = verify.sequence(n);
    // Such a state is not sampled, as another share may already be writing it.
    const bool overwritten =
        verify.snapshots_in_pool &&
        Snapshots(verify, sequence, snapshot_order).has_slot(sequence.read_slot);
    journal.sequence(n) = {sequence.start, sequence.length, sequence.read_slot,
                           overwritten ? kOverwrittenMark : state_mark(verify, sequence.read_slot)};
    for (int64_t token = 0; token < sequence.length; ++token) {
      journal.parent(sequence.start + token) = static_cast<int32_t>(verify.parent(sequence, token));
    }
  }
}

bool check_journal_index(const Problem& commit, bool states_at_rest) {
  if (!check_header(commit)) return false;
  const Journal journal = Journal::open(commit.journal, commit.options);
  int64_t start = 0;
  for (int64_t n = 0; n < commit.sequences; ++n) {
    const JournalSequence& entry = journal.sequence(n);
    if (!is_sound(journal, entry, start)) return refuse_damaged();
    if (!check_sequence(commit, n, entry, states_at_rest)) return false;
    start += entry.length;
  }
  return true;
}

}  // namespace gdn
