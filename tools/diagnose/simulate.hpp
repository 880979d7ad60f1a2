// A recurrence that can go wrong in the ways which no option of the library expresses.
#pragma once

#include "harness/cases/case.hpp"

namespace diagnose {

enum class DecayAt {
  kStart,        // as it should
  kAfterRead,    // u comes from the undecayed state
  kAfterUpdate,  // and k u^T decays too
  kAfterOutput,  // and o comes from the undecayed state
};

// The defaults are the right ones.
struct Slip {
  DecayAt decay_at = DecayAt::kStart;
  double (*decay)(double log_decay) = nullptr;                         // in place of exp
  double (*length)(double squares, double eps, double dim) = nullptr;  // l2norm's divisor
};

// o, final_state and snapshots. No slip changes a history.
harness::Tensors simulate(const harness::Case& c, const Slip& slip);

}  // namespace diagnose
