#include "cpu/tree_order.hpp"

#include <algorithm>

namespace gdn::cpu {

void TreeOrder::build(const Problem& problem, const Sequence& sequence) {
  const auto length = static_cast<int16_t>(sequence.length);
  const auto parent_of = [&](int entry) -> Node& {
    return nodes_[problem.parent(sequence, entry - 1) + 1];
  };

  std::fill_n(nodes_, length + 1, Node{1, 0, length, 0, 0});
  for (int16_t entry = length; entry > 0; --entry) {
    Node& parent = parent_of(entry);
    parent.size += nodes_[entry].size;
    if (parent.largest_child == 0 || nodes_[entry].size > nodes_[parent.largest_child].size) {
      parent.largest_child = entry;
    }
  }

  for (int16_t entry = 1; entry <= length; ++entry) {
    Node& parent = parent_of(entry);
    Node& node = nodes_[entry];
    const bool largest = parent.largest_child == entry;
    const int position = largest ? parent.end - node.size : parent.next_free;
    if (!largest) parent.next_free += node.size;
    node.end = position + node.size;
    node.next_free = position + 1;
    node.level = parent.level + (largest ? 0 : 1);
    visits[position] = {static_cast<int16_t>(entry - 1), parent.level, node.level};
  }
}

}  // namespace gdn::cpu
