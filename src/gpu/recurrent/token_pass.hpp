#pragma once

#include "core/problem.hpp"
#include "gpu/passes.hpp"

namespace gdn::gpu {

// A pass of the recurrent kernel. It cuts a chain anywhere, and takes a tree whole.
struct TokenPass {
  Pass pass;
  bool trees;

  [[nodiscard]] GDN_HOST_DEVICE Stretch stretch_of(const Sequence& sequence) const {
    if (trees) return {0, pass.holds(sequence.start) ? sequence.length : 0};
    return pass.stretch(sequence.start, sequence.length, 1);
  }

  // A sequence without tokens may still have a state to copy.
  [[nodiscard]] GDN_HOST_DEVICE bool takes(const Sequence& sequence) const {
    const Stretch stretch = stretch_of(sequence);
    return stretch.begin < stretch.end || pass.holds(sequence.start);
  }
};

}  // namespace gdn::gpu
