#include "fusion/window.hpp"

namespace gdn::ggml {

Axis axis_of(Tensor t, int index) {
  return {t.ne()[index], static_cast<int64_t>(t.nb()[index]) / int64_t{kElementBytes}};
}

Order::Order(std::initializer_list<Axis> axes) {
  for (const Axis axis : axes) append(axis);
}

Order::Order(Tensor t) : Order{axis_of(t, 0), axis_of(t, 1), axis_of(t, 2), axis_of(t, 3)} {}

Order Order::repeating(Tensor t, Tensor over) {
  Order order = dense(1);
  for (int i = 0; i < kRank; ++i) {
    order.append(axis_of(t, i));
    order.append({over.ne()[i] / t.ne()[i], 0});
  }
  return order;
}

void Order::append(Axis axis) {
  if (axis.size == 1) return;
  if (!axes_.empty() && axes_.back().size * axes_.back().stride == axis.stride) {
    axes_.back().size *= axis.size;
  } else {
    axes_.push_back(axis);
  }
}

std::optional<std::vector<int64_t>> Order::strides(std::initializer_list<int64_t> sizes) const {
  std::vector<Axis> left = axes_;
  auto next = left.begin();
  std::vector<int64_t> found;
  for (const int64_t size : sizes) {
    if (size == 1) {
      found.push_back(1);  // any would do, and kernels like this one best
      continue;
    }
    if (size == 0 || next == left.end() || next->size % size != 0) return std::nullopt;
    found.push_back(next->stride);
    *next = {next->size / size, next->stride * size};
    if (next->size == 1) ++next;
  }
  if (next != left.end()) return std::nullopt;
  return found;
}

}  // namespace gdn::ggml
