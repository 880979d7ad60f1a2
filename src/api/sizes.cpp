#include "api/sizes.hpp"

#include "api/structs.hpp"

namespace gdn {
namespace {

bool read_token_axes(const char* name, const gdn_view& view, bool batched, TokenAxes& axes) {
  axes = {batched, batched ? view.shape[0] : 1, view.shape[batched ? 1 : 0]};
  int64_t tokens = 0;
  if (axes.sequences < 0 || axes.sequences > kMaxEntries || axes.length < 0 ||
      __builtin_mul_overflow(axes.sequences, axes.length, &tokens) || tokens > kMaxTokens) {
    return refuse(name, ": found shape ", shape_of(view), ", expected 0 to ", kMaxTokens,
                  " tokens in at most ", kMaxEntries, " sequences");
  }
  return true;
}

// The length of a list of indices, less its `extra` entries.
bool read_count(const char* name, const gdn_view& view, int extra, int64_t& count) {
  if (view.rank != 1) return refuse(name, ": found rank ", view.rank, ", expected 1");
  if (view.shape[0] < extra || view.shape[0] > kMaxEntries) {
    return refuse(name, ": found ", view.shape[0], " entries, expected ", extra, " to ",
                  kMaxEntries);
  }
  count = view.shape[0] - extra;
  return true;
}

bool refuse_rank(const char* name, const gdn_view& view, const char* expected) {
  return refuse(name, ": found rank ", view.rank, ", expected ", expected);
}

bool read_commit_sizes(const gdn_call& call, CallSizes& sizes) {
  return read_count("last_accepted", call.last_accepted, 0, sizes.sequences);
}

bool read_copy_sizes(const gdn_call& call, CallSizes& sizes) {
  if (is_present(call.read_slots)) {
    return read_count("read_slots", call.read_slots, 0, sizes.sequences);
  }
  if (is_present(call.write_slots)) {
    return read_count("write_slots", call.write_slots, 0, sizes.sequences);
  }
  const bool reads = is_present(call.state_in);
  const gdn_view& states = reads ? call.state_in : call.state_out;
  sizes.sequences = states.shape[0];
  return (sizes.sequences >= 0 && sizes.sequences <= kMaxEntries) ||
         refuse(reads ? "state_in" : "state_out", ": found ", sizes.sequences,
                " slots, expected 0 to ", kMaxEntries);
}

bool read_norm_sizes(const gdn_view& v, int value_heads, CallSizes& sizes) {
  if (v.rank < 3 || v.rank > 5) return refuse_rank("v", v, "[T, Hv, V] or [N, L, Hv, V]");
  const bool grouped = v.rank == 4 && v.shape[2] != value_heads;
  if (!read_token_axes("v", v, v.rank > 3 && !grouped, sizes.token_axes)) return false;
  sizes.sequences = sizes.token_axes.sequences;
  sizes.longest = sizes.token_axes.length;
  return true;
}

bool read_sequence_sizes(const gdn_call& call, CallSizes& sizes) {
  if (call.q.rank != 3 && call.q.rank != 4) {
    return refuse_rank("q", call.q, "[T, Hk, K] or [N, L, Hk, K]");
  }
  if (!read_token_axes("q", call.q, call.q.rank == 4, sizes.token_axes)) return false;
  sizes.sequences = sizes.token_axes.sequences;
  sizes.longest = sizes.token_axes.length;
  if (!check_range("max_seqlen", call.max_seqlen, 0, INT64_MAX)) return false;
  if (call.max_seqlen > 0 && call.max_seqlen < sizes.longest) {
    if (!is_present(call.cu_seqlens)) {
      return refuse("max_seqlen: found ", call.max_seqlen, ", expected 0 or at least the ",
                    sizes.longest, " tokens that a sequence of q has");
    }
    sizes.longest = call.max_seqlen;
  }
  if (is_present(call.cu_seqlens)) {
    if (sizes.token_axes.batched) {
      return refuse("cu_seqlens: found a view, expected none, since q is [N, L, Hk, K]");
    }
    if (!read_count("cu_seqlens", call.cu_seqlens, 1, sizes.sequences)) return false;
  }
  return !is_present(call.snapshot_at) ||
         read_count("snapshot_at", call.snapshot_at, 0, sizes.snapshots);
}

void raise(gdn_limits& limits, const CallSizes& sizes) {
  limits.tokens = std::max(limits.tokens, sizes.token_axes.tokens());
  limits.sequences = std::max(limits.sequences, sizes.sequences);
  limits.snapshots = std::max(limits.snapshots, sizes.snapshots);
  if (limits.max_seqlen > 0) limits.max_seqlen = std::max(limits.max_seqlen, sizes.longest);
}

// The operation is unknown here, so this covers each one that the call has the views for.
bool cover(gdn_limits& limits, const gdn_call& call) {
  CallSizes sizes;
  if (is_present(call.q)) {
    if (!read_sequence_sizes(call, sizes)) return false;
  } else if (is_present(call.v)) {
    // Taking a fourth axis for a batch axis can only overstate the sizes.
    if (!read_norm_sizes(call.v, static_cast<int>(call.v.shape[2]), sizes)) return false;
  } else if (is_present(call.state_out) && !is_present(call.last_accepted)) {
    if (!read_copy_sizes(call, sizes)) return false;
  }
  raise(limits, sizes);
  if (is_present(call.last_accepted)) {
    if (!read_commit_sizes(call, sizes)) return false;
    raise(limits, sizes);
  }
  if (is_present(call.parent_ids) || is_present(call.last_accepted) || call.journal != nullptr) {
    limits.drafts = 1;
  }
  for (const Operand& operand : kOperands) {
    if (operand.is_gradient() && is_present(operand.view(call))) limits.backward = 1;
  }
  return true;
}

}  // namespace

bool read_sizes(const gdn_call& call, SizedBy sized_by, int value_heads, CallSizes& sizes) {
  switch (sized_by) {
    case SizedBy::kQueries:
      return read_sequence_sizes(call, sizes);
    case SizedBy::kValues:
      return read_norm_sizes(call.v, value_heads, sizes);
    case SizedBy::kLastAccepted:
      return read_commit_sizes(call, sizes);
    case SizedBy::kSlots:
      return read_copy_sizes(call, sizes);
  }
  return false;
}

}  // namespace gdn

gdn_status gdn_limits_cover(gdn_limits* limits, const gdn_call* call) {
  using namespace gdn;
  gdn_limits spare_limits;
  const gdn_limits* current = complete("limits", limits, spare_limits);
  if (current == nullptr) return GDN_INVALID_ARGUMENT;
  gdn_call spare_call;
  call = complete("call", call, spare_call);
  gdn_limits raised = *current;
  if (call == nullptr || !cover(raised, *call)) return GDN_INVALID_ARGUMENT;
  write_back(raised, limits);
  return GDN_OK;
}
