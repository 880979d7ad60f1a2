// The op as a custom node of ggml's CPU back end.
#pragma once

#include "library.hpp"
#include "recipe.hpp"

namespace gdn::ggml {

// `slots` is ggml's K; the other forms work it out. `compute` gets the recipe as its user data.
ggml_tensor* add_node(const Library& library, ggml_context* context, Sources sources,
                      gdn_ggml_form form, int64_t slots, ggml_custom_op_t compute);

// One worker's share. If it throws the caller must end the process, for ggml would go on with
// whatever the result holds.
void compute_share(const ggml_tensor& node, const Recipe& recipe, int share, int shares);

}  // namespace gdn::ggml
