// Plans, made once for each kind of layer.
#pragma once

#include "op.hpp"

namespace gdn::ggml {

// All that a node needs beyond its tensors.
struct Recipe {
  gdnkit::Plan plan;
  gdn_ggml_form form;
};

struct Target {
  int32_t device = GDN_DEVICE_CPU;
  int32_t device_index = 0;
  int32_t precision = GDN_PRECISION_PRECISE;
  const char* kernel = nullptr;
};

// That of ggml's op.
gdnkit::Config config_for(const Shape& shape, const Target& target);

// ggml does not say when a graph dies, so recipes live as long as the process. They depend on
// neither tokens nor sequences: a model needs one.
const Recipe& recipe_for(const Shape& shape, gdn_ggml_form form, const Target& target);

}  // namespace gdn::ggml
