// The values of index tensors in host memory, other than the slots.
#pragma once

#include <span>

#include "core/problem.hpp"

namespace gdn {

// cu_seqlens, parent_ids and snapshot_at.
[[nodiscard]] bool check_token_indices(const Problem& problem);

// Share::snapshot_order, in `scratch`, which has room for every snapshot.
std::span<const int64_t> order_snapshots(const Problem& problem, int64_t* scratch);

}  // namespace gdn
