#include "harness/runner/placement.hpp"

#include <algorithm>

namespace harness {

Shape dense_strides(const Shape& shape, const Indices& order, const Placement& /*placement*/,
                    Random& /*random*/) {
  Shape strides(shape.size());
  int64_t step = 1;
  for (const int64_t axis : order) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Slots slots_in_order(const Case& c, const Placement& placement, Random& /*random*/) {
  const Sizes n = c.sizes();
  const bool pooled = placement.snapshots_in_pool;
  const int64_t count = n.sequences + (pooled ? n.snapshots : 0);
  return {.read = iota(0, n.sequences),
          .write = iota(0, n.sequences),
          .snapshot = iota(pooled ? n.sequences : 0, n.snapshots),
          .count = count,
          .snapshot_count = pooled ? count : n.snapshots};
}

}  // namespace harness
