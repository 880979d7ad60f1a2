// Learns struct ggml_tensor from the loaded library, by looking for known values in its tensors.
#pragma once

#include "api.hpp"

namespace gdn::ggml {

// How the parameters of a custom node begin.
struct CustomParameters {
  Compute compute;
  int tasks;
  void* user_data;
};

// What a fused layer's node needs of a tensor.
constexpr size_t kParameterBytes = 64;
constexpr size_t kLeastSources = 9;

// The numbers that rewriting a graph needs. Other ops are recognised by their names.
struct Numbers {
  int32_t custom_op = 0, view_op = 0, output_flag = 0;
};

// Sets tensor_layout(). Throws if a field cannot be found for certain, or if another ggml in this
// process has another layout. The caller holds a lock.
Numbers learn_layout(const Api& api);

}  // namespace gdn::ggml
