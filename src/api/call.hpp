// From the views of a gdn_call to a Problem, without reading the memory behind them.
#pragma once

#include "api/overlap.hpp"
#include "api/slots.hpp"
#include "core/problem.hpp"

namespace gdn {

struct BoundCall {
  Problem problem;
  SlotRules slot_rules;
  Footprints footprints;  // they point into the gdn_call
};

[[nodiscard]] bool bind_call(const Options& options, const Operation& operation,
                             const gdn_call& call, BoundCall& bound);

}  // namespace gdn
