// The gradients of the recurrence, token by token from the last.
#pragma once

#include "core/kernel.hpp"

namespace gdn::reference {

double backward_bytes(const Options& options, const gdn_limits& limits);

void run_backward(const Problem& problem, const BackwardShare& share);

}  // namespace gdn::reference
