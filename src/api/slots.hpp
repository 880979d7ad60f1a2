// Which slots a call may name, and which of its uses of one slot exclude each other.
#pragma once

#include "core/problem.hpp"

namespace gdn {

enum SlotRole : int { kRead, kWrite, kSnapshot };
constexpr int kSlotRoles = 3;

// What the states and the histories together ask of the slots.
struct SlotRules {
  // The smallest buffer of a role.
  struct Bound {
    const char* buffer = nullptr;  // null: the role has none
    int64_t slots = INT64_MAX;
  };

  Bound bounds[kSlotRoles];
  // Whether two users that take one slot in these roles would touch the same memory.
  bool clash[kSlotRoles][kSlotRoles] = {};
};

struct SlotUse {
  int64_t slot;
  int32_t user;   // a sequence or a snapshot
  int32_t roles;  // a bit for each
};

constexpr int64_t max_slot_uses(int64_t sequences, int64_t snapshots) {
  return 2 * sequences + snapshots;
}

// Where an index tensor is absent, the buffers must have a slot for each user. Reads no memory.
[[nodiscard]] bool check_default_slots(const Problem& problem, const SlotRules& rules);

// For slots in host memory. `scratch` has room for max_slot_uses.
[[nodiscard]] bool check_slots(const Problem& problem, const SlotRules& rules, SlotUse* scratch);

}  // namespace gdn
