#include "api/workspace.hpp"

#include "api/sizes.hpp"
#include "api/structs.hpp"
#include "api/threads/shares.hpp"
#include "core/journal.hpp"

namespace gdn {
namespace {

bool read_limits(const gdn_plan* plan, const gdn_limits* given, const size_t* bytes,
                 gdn_limits& limits) {
  if (!check_not_null("plan", plan) || !check_not_null("bytes", bytes)) return false;
  given = complete("limits", given, limits);
  if (given == nullptr) return false;
  limits = *given;
  return check_range("limits.tokens", limits.tokens, 0, INT64_MAX) &&
         check_range("limits.sequences", limits.sequences, 0, kMaxEntries) &&
         check_range("limits.snapshots", limits.snapshots, 0, kMaxEntries) &&
         check_range("limits.threads", limits.threads, 0, GDN_MAX_THREADS) &&
         check_range("limits.drafts", limits.drafts, 0, 1) &&
         check_range("limits.max_seqlen", limits.max_seqlen, 0, INT64_MAX) &&
         check_range("limits.backward", limits.backward, 0, 1);
}

bool report_size(uint64_t size, size_t* bytes) {
  if (size > PTRDIFF_MAX) {
    return refuse("limits: found that they need ", size, " bytes, expected what can be addressed");
  }
  *bytes = static_cast<size_t>(size);
  return true;
}

}  // namespace

WorkspaceLayout::WorkspaceLayout(const gdn_plan& plan, const gdn_limits& limits)
    : scratch_bytes_(round_up<uint64_t>(
          plan.on_cpu()
              ? plan.scratch_bytes[limits.drafts]
              : plan.backend->launch_bytes(plan.options, plan.tuning, plan.most_chunked, limits),
          kAlignment)) {
  if (!plan.on_cpu()) return;
  const int64_t blocks = round_up(plan.options.value_dim, kColumnBlock) / kColumnBlock;
  int64_t pieces = limits.sequences * plan.options.value_heads * blocks;
  // A backward pass can also cut a sequence into stretches.
  constexpr int kTokensPerShare = 32;
  if (limits.backward != 0) pieces += limits.tokens / kTokensPerShare * plan.options.key_heads;
  threads_ = limits.threads;
  shares_ = static_cast<int>(std::clamp<int64_t>(pieces, 1, threads_));
  slot_uses_bytes_ = max_slot_uses(limits.sequences, limits.snapshots) * sizeof(SlotUse);
  checks_bytes_ =
      round_up<uint64_t>(slot_uses_bytes_ + limits.snapshots * sizeof(int64_t), kAlignment);
  if (limits.backward == 0) return;
  gdn_limits of_shares = limits;
  of_shares.threads = shares_;
  of_shares.max_seqlen = longest_sequence(limits);
  backward_bytes_ =
      static_cast<uint64_t>(std::min(plan.backward().bytes(plan.options, of_shares), 0x1p63));
}

std::byte* WorkspaceLayout::scratch(void* workspace, int share) const {
  const uint64_t padding = -reinterpret_cast<uintptr_t>(workspace) % kAlignment;
  return static_cast<std::byte*>(workspace) + padding + share * scratch_bytes_;
}

WorkspaceLayout::Checks WorkspaceLayout::checks(void* workspace, int thread) const {
  std::byte* start = scratch(workspace, shares_) + thread * checks_bytes_;
  return {reinterpret_cast<SlotUse*>(start), reinterpret_cast<int64_t*>(start + slot_uses_bytes_)};
}

std::byte* WorkspaceLayout::backward_memory(void* workspace) const {
  return scratch(workspace, shares_) + threads_ * checks_bytes_;
}

}  // namespace gdn

gdn_status gdn_workspace_size(const gdn_plan* plan, const gdn_limits* limits, size_t* bytes) {
  using namespace gdn;
  gdn_limits checked;
  if (!read_limits(plan, limits, bytes, checked) ||
      !((plan->on_cpu() && checked.backward == 0) ||
        check_range("limits.tokens", checked.tokens, 0, kMaxTokens))) {
    return GDN_INVALID_ARGUMENT;
  }
  checked.threads = thread_count(checked.threads);
  return status_of(report_size(WorkspaceLayout(*plan, checked).bytes(), bytes));
}

gdn_status gdn_journal_size(const gdn_plan* plan, const gdn_limits* limits, size_t* bytes) {
  using namespace gdn;
  gdn_limits checked;
  return status_of(
      read_limits(plan, limits, bytes, checked) &&
      check_range("limits.tokens", checked.tokens, 0, kMaxTokens) &&
      report_size(Journal(nullptr, plan->options, checked.sequences, checked.tokens).bytes(),
                  bytes));
}
