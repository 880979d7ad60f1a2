#pragma once

#include "core/kernel.hpp"

namespace gdn {

// Zeros a share of the output rows that belong to no sequence, in host memory.
void zero_padding_rows(const Problem& problem, const Share& share);

}  // namespace gdn
