// A ggml graph, with the users of each tensor.
#pragma once

#include <cstring>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "host.hpp"

namespace gdn::ggml {

template <class Value>
Value parameter(Tensor node, int index) {
  Value value;
  std::memcpy(&value, node.parameters() + index * sizeof value, sizeof value);
  return value;
}

class Graph {
 public:
  Graph(const Host& host, ggml_cgraph* graph);

  [[nodiscard]] const Host& host() const { return host_; }
  [[nodiscard]] const std::vector<Tensor>& nodes() const { return nodes_; }

  // ggml's name for it, such as "MUL" or "SILU", which outlasts its number. A leaf has "NONE".
  [[nodiscard]] std::string_view op(Tensor t) const { return host_.api().op_desc(t.get()); }

  // Whether it only shows its source's elements.
  [[nodiscard]] bool is_view(Tensor t) const;

  // Of a node, in the order of computing.
  [[nodiscard]] int position(Tensor node) const { return links_.at(node.get()).position; }

  [[nodiscard]] const std::vector<Tensor>& users(Tensor t) const {
    return links_.at(t.get()).users;
  }

  // The nodes that read or write `t`, directly or through views, in the order of computing.
  [[nodiscard]] std::vector<Tensor> accessors(Tensor t) const;

 private:
  struct Links {
    int position = -1;
    std::vector<Tensor> users;
  };

  const Host& host_;
  std::vector<Tensor> nodes_;
  std::unordered_map<ggml_tensor*, Links> links_;
};

}  // namespace gdn::ggml
