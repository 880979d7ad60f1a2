// The tensors of a case, as the library's table of operands describes them.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"

namespace harness {

// In the order in which they are checked and reported.
const std::vector<std::string>& input_names();
const std::vector<std::string>& output_names();

// Whether its first axis is T. False for an unknown name.
bool is_per_token(const std::string& tensor);

// Whether it is the gradient of the tensor whose name follows its "d_".
bool is_gradient(const std::string& tensor);
// Whether it is the gradient of a parameter that all tokens share.
bool is_sum_over_tokens(const std::string& tensor);

// Throws BadInput if a tensor that holds numbers has a type for indices, or the reverse. The
// message gives `stored_as`, if there is one: the type that the tensor had in its file.
void check_type(const std::string& tensor, gdn_dtype dtype, const std::string& stored_as = "");

// The view of a call that takes a tensor just as the case holds it, or null.
gdn_view* plain_view(gdn_call& call, const std::string& tensor);
// Sets the three views that a tensor over the fused q|k|v channels stands for.
void set_fused(gdn_call& call, const gdnkit::Plan& plan, const std::string& tensor,
               const gdn_view& fused);

struct SpeltShape {
  Shape extents;
  std::string letters;  // "[T, Hk, K]"

  bool operator==(const SpeltShape&) const = default;
};

// The shapes that a tensor may have in a case whose sizes are sound.
std::vector<SpeltShape> allowed_shapes(const Case& c, const std::string& tensor);

}  // namespace harness
