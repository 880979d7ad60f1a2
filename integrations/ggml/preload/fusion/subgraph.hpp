// The nodes that a fused layer stands in for, collected while its pattern is followed.
#pragma once

#include <stdexcept>
#include <string>

#include "fusion/graph.hpp"
#include "fusion/window.hpp"

namespace gdn::ggml {

// Why a layer is not fused. The text is the same for all the layers of a model.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, std::string_view otherwise) {
  if (!condition) throw Mismatch(std::string(otherwise));
}

class Subgraph {
 public:
  explicit Subgraph(const Graph& graph) : graph_(graph) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }

  // Adds a node that has been recognised.
  Tensor absorb(Tensor node);
  [[nodiscard]] bool holds(Tensor node) const;

  [[nodiscard]] Window window(Tensor t, int32_t type = kF32) const;

  // What gave `t` its elements in this order: it looks through reshapes, and absorbs plain copies.
  Tensor origin(Tensor t);

  // Absorbs the origin of `t`, if that is such an op. Else take_if gives null, and take throws.
  Tensor take_if(Tensor t, std::string_view op);
  Tensor take(Tensor t, std::string_view op, std::string_view part);

  // The first such op to read `t` or a plain copy of it, or null.
  [[nodiscard]] Tensor find_reader(Tensor t, std::string_view op) const;

  // What the fused node reads in its turn: a result of ggml's, or dense weights.
  Window input(Tensor t);
  const float* weights(Tensor t, std::string_view part);
  void depend_on(Tensor base) { inputs_.push_back(base); }

  // The absorbed nodes and the views that serve only them, in the order of computing, without
  // `result`. Throws if anything else could tell that they are gone.
  std::vector<Tensor> close(Tensor result);

 private:
  void absorb_views();

  const Graph& graph_;
  std::vector<Tensor> nodes_;
  std::vector<Tensor> inputs_;
};

}  // namespace gdn::ggml
