// Which elements of a tensor a view shows, and in what order, however its axes are cut.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "tensor.hpp"

namespace gdn::ggml {

// Strides and offsets are in elements, which all have four bytes here.
constexpr size_t kElementBytes = 4;

struct Axis {
  int64_t size, stride;

  bool operator==(const Axis&) const = default;
};

// Axes, the fastest first. Two orders are equal if they visit the same elements one by one.
class Order {
 public:
  Order(std::initializer_list<Axis> axes);
  explicit Order(Tensor t);

  // That of `t` as ggml repeats it to the shape of `over`.
  static Order repeating(Tensor t, Tensor over);

  // The strides that give this order with axes of these sizes, if any do.
  [[nodiscard]] std::optional<std::vector<int64_t>> strides(
      std::initializer_list<int64_t> sizes) const;

  bool operator==(const Order&) const = default;

 private:
  void append(Axis axis);

  std::vector<Axis> axes_;  // none has size 1, and none continues the one before it
};

inline Order dense(int64_t count) { return {{count, 1}}; }

// The axis of `t` with this index.
Axis axis_of(Tensor t, int index);

struct Window {
  Tensor base;  // not a view
  int64_t offset;
  Order order;

  [[nodiscard]] bool is_whole() const { return offset == 0 && order == dense(base.elements()); }
};

}  // namespace gdn::ggml
