#include "api/slots.hpp"

#include <algorithm>
#include <span>
#include <tuple>

#include "api/error.hpp"

namespace gdn {
namespace {

constexpr const char* kArguments[kSlotRoles] = {"read_slots", "write_slots", "snapshot_slots"};

const Tensor& slots_of(const Problem& problem, int role) {
  if (role == kRead) return problem.read_slots;
  return role == kWrite ? problem.write_slots : problem.snapshot_slots;
}

int64_t users_of(const Problem& problem, int role) {
  return role == kSnapshot ? problem.snapshot_count : problem.sequences;
}

const char* user_name(int role) { return role == kSnapshot ? "snapshot" : "sequence"; }

bool check_slot(const SlotRules& rules, int role, int64_t user, int64_t slot) {
  const SlotRules::Bound& bound = rules.bounds[role];
  if (slot >= -1 && slot < bound.slots) return true;
  if (bound.buffer == nullptr) {
    return refuse(kArguments[role], "[", user, "]: found ", slot, ", expected a slot or -1");
  }
  return refuse(kArguments[role], "[", user, "]: found ", slot, ", expected -1 or one of the ",
                bound.slots, " slots of ", bound.buffer);
}

// Lists every use of a slot. A sequence that works in place is one use with two roles.
bool collect(const Problem& problem, const SlotRules& rules, SlotUse*& end) {
  for (int32_t n = 0; n < problem.sequences; ++n) {
    const Sequence named = problem.named_sequence(n);
    const int64_t read = named.read_slot;
    const int64_t write = named.write_slot;
    const bool idle = problem.is_idle(named);
    if (idle && problem.operation.reads_journal) continue;
    if (!check_slot(rules, kRead, n, read) || !check_slot(rules, kWrite, n, write)) return false;
    if (idle) continue;
    if (read >= 0) *end++ = {read, n, 1 << kRead | (read == write ? 1 << kWrite : 0)};
    if (write >= 0 && write != read) *end++ = {write, n, 1 << kWrite};
  }
  for (int32_t m = 0; m < problem.snapshot_count; ++m) {
    const int64_t slot = problem.snapshot_slot(m);
    if (!check_slot(rules, kSnapshot, m, slot)) return false;
    if (slot >= 0) *end++ = {slot, m, 1 << kSnapshot};
  }
  return true;
}

bool refuse_clash(int64_t slot, int role, int32_t user, int other_role, int32_t other_user) {
  if (role < other_role) {  // the writer is the one at fault
    std::swap(role, other_role);
    std::swap(user, other_user);
  }
  return refuse(kArguments[role], "[", user, "]: found slot ", slot, ", which ",
                user_name(other_role), " ", other_user, other_role == kRead ? " reads" : " writes",
                ", expected a slot that nothing else in the call uses");
}

bool is_own_snapshot(const Problem& problem, int32_t reader, int32_t snapshot) {
  return problem.sequence(reader).holds(problem.snapshot_at.index(snapshot));
}

// `uses` all name one slot. Snapshots come first, so that every reader is held against them.
bool check_sharing(const Problem& problem, std::span<const SlotUse> uses, const SlotRules& rules) {
  const SlotUse* holders[kSlotRoles] = {};
  for (const SlotUse& use : uses) {
    for (int role = 0; role < kSlotRoles; ++role) {
      if ((use.roles >> role & 1) == 0) continue;
      for (int held = 0; held < kSlotRoles; ++held) {
        const SlotUse* holder = holders[held];
        if (holder == nullptr || holder == &use || !rules.clash[role][held]) continue;
        if (role == kRead && held == kSnapshot && is_own_snapshot(problem, use.user, holder->user))
          continue;
        return refuse_clash(use.slot, role, use.user, held, holder->user);
      }
      if (holders[role] == nullptr) holders[role] = &use;
    }
  }
  return true;
}

}  // namespace

bool check_default_slots(const Problem& problem, const SlotRules& rules) {
  for (int role = 0; role < kSlotRoles; ++role) {
    const SlotRules::Bound& bound = rules.bounds[role];
    if (!slots_of(problem, role) && bound.slots < users_of(problem, role)) {
      return refuse(bound.buffer, ": found ", bound.slots, " slots, expected at least ",
                    users_of(problem, role), ", one for each ", user_name(role), ", or ",
                    kArguments[role]);
    }
  }
  return true;
}

bool check_slots(const Problem& problem, const SlotRules& rules, SlotUse* scratch) {
  SlotUse* end = scratch;
  if (!collect(problem, rules, end)) return false;
  const auto rank = [](const SlotUse& use) {
    return std::tuple(use.slot, use.roles != 1 << kSnapshot, use.user);
  };
  std::sort(scratch, end, [&](const SlotUse& a, const SlotUse& b) { return rank(a) < rank(b); });
  for (const SlotUse *first = scratch, *last = first; first != end; first = last) {
    while (last != end && last->slot == first->slot) ++last;
    if (last - first > 1 && !check_sharing(problem, {first, last}, rules)) return false;
  }
  return true;
}

}  // namespace gdn
