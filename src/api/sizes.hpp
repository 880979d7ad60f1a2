// The counts of a call, which follow from the shapes of its views.
#pragma once

#include "api/binder.hpp"
#include "core/problem.hpp"

namespace gdn {

constexpr int64_t kMaxEntries = INT32_MAX;  // sequences or snapshots

struct CallSizes {
  TokenAxes token_axes;
  int64_t sequences = 0;
  int64_t snapshots = 0;
  int64_t longest = 0;  // no sequence has more tokens
};

[[nodiscard]] bool read_sizes(const gdn_call& call, SizedBy sized_by, int value_heads,
                              CallSizes& sizes);

}  // namespace gdn
