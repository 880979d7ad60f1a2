#include "api/call.hpp"

#include "api/binder.hpp"
#include "api/error.hpp"
#include "api/presence.hpp"
#include "api/sizes.hpp"
#include "core/journal.hpp"

namespace gdn {
namespace {

// Buffers of slots that are the same view form a pool. It is bound once, in its last role, and the
// rules for its slots take the place of the check for overlap.
bool bind_slot_buffer(const Operand& operand, const gdn_call& call, Binder& binder,
                      BoundCall& bound) {
  const gdn_view& view = operand.view(call);
  Tensor& tensor = operand.tensor(bound.problem);
  SlotRules& rules = bound.slot_rules;
  const int role = static_cast<int>(operand.role);
  bool pooled = false;
  for (int later = role + 1; later < kSlotRoles; ++later) {
    const Operand& other = (&operand)[role - later];
    if (!other.tensor(bound.problem) || !is_same_view(other.view(call), view)) continue;
    tensor = other.tensor(bound.problem);
    pooled = rules.clash[role][later] = rules.clash[later][role] = true;
  }
  int64_t span_bytes = 0;
  if (!(pooled ? check_view(operand.name, view, operand.elements, span_bytes)
               : binder.bind(operand, view))) {
    return false;
  }
  rules.clash[role][role] = operand.is_written();
  if (tensor.rows <= rules.bounds[role].slots) rules.bounds[role] = {operand.name, tensor.rows};
  return true;
}

bool bind_operands(const gdn_call& call, TokenAxes token_axes, BoundCall& bound) {
  Binder binder(token_axes, bound.problem, bound.footprints);
  for (const Operand& operand : kOperands) {
    const gdn_view& view = operand.view(call);
    if (!is_present(view) || !is_used(operand, bound.problem.operation, call)) continue;
    if (!(operand.has_slots() ? bind_slot_buffer(operand, call, binder, bound)
                              : binder.bind(operand, view))) {
      return false;
    }
  }
  return true;
}

void find_pools(Problem& problem) {
  const auto add = [&](const Tensor& in, const Tensor& out, const Tensor& snapshots) {
    problem.writes_slots |= static_cast<bool>(out);
    problem.in_place &= !out || out.is(in);
    problem.snapshots_in_pool |= snapshots.is(in);
  };
  add(problem.state_in, problem.state_out, problem.snapshots);
  for (const Conv& conv : problem.conv) add(conv.history_in, conv.history_out, conv.snapshots);
}

// A commit does not know its tokens yet, so for it this is only the least size.
bool bind_journal(const gdn_call& call, BoundCall& bound) {
  Problem& problem = bound.problem;
  if (!problem.operation.writes_journal && !problem.operation.reads_journal) return true;
  const int64_t needed =
      Journal(nullptr, problem.options, problem.sequences, problem.tokens).bytes();
  if (!check_not_null("journal", call.journal)) return false;
  if (reinterpret_cast<uintptr_t>(call.journal) % 16 != 0) {
    return refuse("journal: found a misaligned pointer, expected a multiple of 16 bytes");
  }
  if (call.journal_bytes < static_cast<uint64_t>(needed)) {
    return refuse("journal_bytes: found ", call.journal_bytes, ", expected at least ", needed);
  }
  problem.journal = static_cast<std::byte*>(call.journal);
  problem.journal_bytes = call.journal_bytes;
  bound.footprints.add_buffer("journal", call.journal, call.journal_bytes,
                              problem.operation.writes_journal);
  return true;
}

// With cu_seqlens, each length is checked where the indices live.
bool check_draft_count(const Problem& problem) {
  return !problem.has_drafts() || problem.cu_seqlens ||
         problem.tokens <= problem.sequences * GDN_MAX_DRAFTS ||
         refuse("q: found ", problem.tokens, " tokens in ", problem.sequences,
                " sequences, expected at most ", int{GDN_MAX_DRAFTS}, " a sequence",
                problem.operation.writes_journal ? " in a verify" : " with parent_ids");
}

}  // namespace

bool bind_call(const Options& options, const Operation& operation, const gdn_call& call,
               BoundCall& bound) {
  CallSizes sizes;
  if (!check_presence(options, operation, call) ||
      !read_sizes(call, operation.sized_by, options.value_heads, sizes)) {
    return false;
  }
  Problem& problem = bound.problem;
  problem.options = options;
  problem.operation = operation;
  problem.tokens = sizes.token_axes.tokens();
  problem.sequences = sizes.sequences;
  problem.snapshot_count = sizes.snapshots;
  problem.longest = sizes.longest;
  if (!bind_operands(call, sizes.token_axes, bound)) return false;
  find_pools(problem);
  return check_draft_count(problem) && bind_journal(call, bound) &&
         check_pool(options, operation, call) && check_default_slots(problem, bound.slot_rules);
}

}  // namespace gdn
