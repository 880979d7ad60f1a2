#pragma once

#include "gpu/basics.hpp"

namespace gdn::gpu {

// Rounds to nearest even, for processors with no instruction that does.
GDN_DEVICE uint32_t soft_bf16(float x) {
  const auto bits = same_bits<uint32_t>(x);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return is_nan ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

}  // namespace gdn::gpu
