#include "api/indices.hpp"

#include <algorithm>

#include "api/error.hpp"

namespace gdn {
namespace {

bool check_cu_seqlens(const Problem& problem) {
  if (!problem.cu_seqlens) return true;
  int64_t start = problem.cu_seqlens.index(0);
  if (start != 0) return refuse("cu_seqlens[0]: found ", start, ", expected 0");
  for (int64_t n = 1; n <= problem.sequences; ++n) {
    const int64_t end = problem.cu_seqlens.index(n);
    if (end < start || end > problem.tokens) {
      return refuse("cu_seqlens[", n, "]: found ", end, ", expected ", start, " to ",
                    problem.tokens, ", rising from 0 to at most the number of tokens");
    }
    if (end - start > problem.longest) {
      return refuse("cu_seqlens: found ", end - start, " tokens in sequence ", n - 1,
                    ", expected at most max_seqlen (", problem.longest, ")");
    }
    if (problem.has_drafts() && end - start > GDN_MAX_DRAFTS) {
      return refuse("cu_seqlens: found ", end - start, " tokens in sequence ", n - 1,
                    ", expected at most ", int{GDN_MAX_DRAFTS}, " in a verify or with parent_ids");
    }
    start = end;
  }
  return true;
}

bool check_parents(const Problem& problem) {
  if (!problem.parent_ids) return true;
  for (int64_t n = 0; n < problem.sequences; ++n) {
    const Sequence sequence = problem.sequence(n);
    for (int64_t token = 0; token < sequence.length; ++token) {
      const int64_t parent = problem.parent(sequence, token);
      if (!is_valid_parent(parent, token)) {
        return refuse("parent_ids[", sequence.start + token, "]: found ", parent, " for token ",
                      token, " of sequence ", n, ", expected -1 or an earlier token");
      }
    }
  }
  return true;
}

bool check_snapshot_positions(const Problem& problem) {
  const int64_t tokens = problem.first_padding_token();
  for (int64_t m = 0; m < problem.snapshot_count; ++m) {
    const int64_t position = problem.snapshot_at.index(m);
    if ((position < 0 || position >= tokens) && problem.snapshot_slot(m) != -1) {
      return refuse("snapshot_at[", m, "]: found ", position, ", expected one of the ", tokens,
                    " tokens of the call's sequences, counted from 0");
    }
  }
  return true;
}

}  // namespace

bool check_token_indices(const Problem& problem) {
  return check_cu_seqlens(problem) && check_parents(problem) && check_snapshot_positions(problem);
}

std::span<const int64_t> order_snapshots(const Problem& problem, int64_t* scratch) {
  int64_t* end = scratch;
  for (int64_t m = 0; m < problem.snapshot_count; ++m) {
    if (problem.snapshot_slot(m) >= 0) *end++ = m;
  }
  std::sort(scratch, end, [&](int64_t a, int64_t b) {
    return problem.snapshot_at.index(a) < problem.snapshot_at.index(b);
  });
  return {scratch, end};
}

}  // namespace gdn
