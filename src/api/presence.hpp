// Which views an operation needs, and which contradict the plan. Any other view that the operation
// does not use is ignored, so that one struct can serve several operations.
#pragma once

#include "api/view.hpp"

namespace gdn {

// Without g nothing decays, whatever the gate.
inline bool is_used(const Operand& operand, const Operation& operation, const gdn_call& call) {
  return operation.is_in(operand.used_by) &&
         ((operand.features & kRawGate) == 0 || is_present(call.g));
}

[[nodiscard]] bool check_presence(const Options& options, const Operation& operation,
                                  const gdn_call& call);

// In a pool, a view that is left out would silently spoil a slot. The views have been checked.
[[nodiscard]] bool check_pool(const Options& options, const Operation& operation,
                              const gdn_call& call);

}  // namespace gdn
