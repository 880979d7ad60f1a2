// The ggml of the program that the library was preloaded into.
#pragma once

#include <string>

#include "api.hpp"
#include "layout.hpp"

namespace gdn::ggml {

class Host {
 public:
  // Throws unless this ggml is one that gdnkit can stand in for.
  explicit Host(Api api);

  [[nodiscard]] const Api& api() const { return api_; }
  [[nodiscard]] const Library& library() const { return api_.library; }
  [[nodiscard]] const Numbers& numbers() const { return numbers_; }
  [[nodiscard]] gdn_ggml_form form() const { return form_; }

  // Adds ggml's own op.
  Tensor native_op(ggml_context* context, std::span<const Tensor> sources, int64_t slots) const;

  // A graph of the nodes in this order, and its computing on ggml's CPU back end.
  [[nodiscard]] ggml_cgraph* graph_of(const Scratch& scratch, std::span<const Tensor> nodes) const;
  void compute(ggml_cgraph* graph) const;

  // The name of a GPU that ggml has found, or "".
  [[nodiscard]] std::string gpu() const;

  // Whether `t` has been allocated where the CPU can read it as it is.
  [[nodiscard]] bool is_in_host_memory(Tensor t) const;

  // Whether the nearest allocated tensors that `t` is computed from, which are its layer's weights
  // or cache, lie in a device's memory.
  [[nodiscard]] bool comes_from_device(Tensor t) const;

 private:
  void check_version() const;
  void check_same_results() const;
  [[nodiscard]] bool is_on_device(Tensor t) const;

  Api api_;
  Numbers numbers_;
  gdn_ggml_form form_;
};

}  // namespace gdn::ggml
