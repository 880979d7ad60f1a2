// Somebody else's kernel: plain fp32 loops that share nothing with the library or the diagnosis,
// with one bug built in.
#pragma once

#include "harness/cases/case.hpp"

namespace testing_cli {

enum class Bug {
  kNone,
  kReadsTransposed,
  kWritesTransposed,
  kTransposesBoth,
  kOtherHeadMap,
  kDecaysAfterRead,
  kDecaysAfterUpdate,
  kDecaysAfterOutput,
  kNoScale,
  kMultipliesByGate,
  kExponentiatesTwice,
  kEpsilonOutsideRoot,
  kEpsilonAsMax,
  kEpsilonOnMean,
  kIgnoresInitialState,
  kReversesSnapshots,
  kIgnoresParents,
  kHalvesBeta,  // none of the known mistakes
};

// It takes log and softplus gates, given and sigmoid beta, and Qwen's convolution and norm.
harness::Tensors wrong_kernel(const harness::Case& c, Bug bug);

}  // namespace testing_cli
