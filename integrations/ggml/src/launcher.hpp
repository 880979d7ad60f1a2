// The op on a GPU, for a back end that already has the node and its tensors.
#pragma once

#include <gdnkit/gdn_ggml.h>

namespace gdn::ggml {

void launch_op(const ggml_tensor& node, const gdn_ggml_launch& launch);

}  // namespace gdn::ggml
