#pragma once

#include <span>

#include "core/problem.hpp"

namespace gdn {

// A sequence's snapshots in host memory, by rising position. `order` is Share::snapshot_order.
class Snapshots {
 public:
  Snapshots(const Problem& problem, const Sequence& sequence, std::span<const int64_t> order)
      : problem_(&problem), start_(sequence.start), order_(order) {
    order_ = order_.first(count_before(sequence.length));
    order_ = order_.subspan(count_before(0));
  }

  [[nodiscard]] size_t size() const { return order_.size(); }
  [[nodiscard]] int64_t token(size_t i) const {
    return problem_->snapshot_at.index(order_[i]) - start_;
  }
  [[nodiscard]] int64_t slot(size_t i) const { return problem_->snapshot_slot(order_[i]); }

  [[nodiscard]] bool has_slot(int64_t wanted) const {
    for (size_t i = 0; i < size(); ++i) {
      if (slot(i) == wanted) return true;
    }
    return false;
  }

  [[nodiscard]] Snapshots within(int64_t first, int64_t tokens) const {
    Snapshots part = *this;
    part.order_ = order_.first(count_before(first + tokens)).subspan(count_before(first));
    return part;
  }

 private:
  [[nodiscard]] size_t count_before(int64_t position) const {
    size_t low = 0;
    for (size_t high = size(); low < high;) {
      const size_t middle = (low + high) / 2;
      if (token(middle) < position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  const Problem* problem_;
  int64_t start_;
  std::span<const int64_t> order_;
};

}  // namespace gdn
