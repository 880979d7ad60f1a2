// Views of compact slots, whose width says which format they have.
#pragma once

#include "api/view.hpp"

namespace gdn {

// For a view of GDN_BYTES that has passed check_view. Fills in all of `tensor` but its data.
[[nodiscard]] bool map_compact_slots(const char* name, const gdn_view& view, const Options& options,
                                     Tensor& tensor);

}  // namespace gdn
