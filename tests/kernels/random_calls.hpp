// Seeded calls that mix everything a call can vary.
#pragma once

#include "kernel.hpp"

namespace tests {

struct Features {
  bool snapshots = false;
  bool drafts = false;  // a tree, a commit or both
  bool layer = false;   // the convolution, the norm or both
  bool gradients = false;
};

Options random_options(Random& random);
Indices random_snapshots(const Indices& lengths, Random& random);
Indices random_acceptance(const Indices& lengths, Random& random);
Tree random_tree(Random& random);

// Of at most so many tokens, unless it needs a few more. Empty if the kernel does not serve it.
std::optional<Case> random_case(const Kernel& kernel, Features features, int64_t tokens,
                                Random& random);

// Runs `count` random calls that the kernel serves, and expects the reference's results.
void check_random_calls(const Kernel& kernel, Features features, int64_t count, Random random);

}  // namespace tests
