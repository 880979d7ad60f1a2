// Finds the raw inputs that a token's convolution window holds: its ancestors, then the history.
#pragma once

#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// One head of q, k or v. Blocks number them through all three.
struct QkvHead {
  Qkv qkv;
  int head;

  GDN_HOST_DEVICE static int count(const Options& options) {
    return 2 * options.key_heads + options.value_heads;
  }

  GDN_DEVICE static QkvHead at(const Options& options, int index) {
    const int qkv = lesser<int>(index / options.key_heads, kValue);
    return {static_cast<Qkv>(qkv), index - qkv * options.key_heads};
  }
};

// A token's raw input in the journal. Each call names one of the three, so that the journal's table
// of offsets can stay in registers.
GDN_DEVICE Plane raw_row(const Journal& journal, const Options& options, QkvHead where,
                         int64_t token) {
  float* row = journal.raw(kValue, where.head, token);
  if (where.qkv == kQuery) row = journal.raw(kQuery, where.head, token);
  if (where.qkv == kKey) row = journal.raw(kKey, where.head, token);
  return dense_plane(row, 1, options.dim(where.qkv));
}

// The channels, as one row, of the input `back` tokens before `token` of the sequence. Token -1 is
// the newest of the history. In a commit the sequence's tokens are those of the journal.
GDN_DEVICE Plane window_row(const Problem& problem, const Sequence& sequence, QkvHead where,
                            int64_t token, int back) {
  const Options& options = problem.options;
  const int channels = options.dim(where.qkv);
  if (problem.operation.reads_journal) {
    const Journal journal = Journal::open(problem.journal, options);
    for (; back > 0 && token >= 0; --back) token = journal.parent(sequence.start + token);
    if (token >= 0) {
      return raw_row(journal, options, where, sequence.start + token);
    }
  } else {
    for (; back > 0 && token >= 0; --back) token = problem.parent(sequence, token);
    if (token >= 0) {
      return token_plane(problem.input(where.qkv), sequence.index, sequence.start + token, 1,
                         where.head, channels);
    }
  }
  const int taps = options.conv_width - 1;
  Plane row =
      slot_plane(problem.conv[where.qkv].history_in, sequence.read_slot, where.head, channels, taps)
          .transposed();
  if (row.rows == 0) return row;
  row.data = row.at(taps - 1 - back, 0);
  row.rows = 1;
  return row;
}

}  // namespace gdn::gpu::GDN_PLATFORM
