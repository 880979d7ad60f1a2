// The op as a custom node of ggml's CPU back end.
#pragma once

#include "library.hpp"
#include "recipe.hpp"

namespace gdn::ggml {

// `slots` is ggml's K; the other forms work it out. `compute` gets the recipe as its user data.
Tensor add_node(const Library& library, ggml_context* context, const Sources& sources,
                gdn_ggml_form form, int64_t slots, const Target& target, Compute compute);

// One worker's share of a call, or of such a node. If they throw the caller must end the process,
// for ggml would go on with whatever the result holds.
void run_share(const gdnkit::Plan& plan, const gdn_call& call, int share, int shares);
void compute_share(Tensor node, const Recipe& recipe, int share, int shares);

}  // namespace gdn::ggml
