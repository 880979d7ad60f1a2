// Every kernel of this build, best first within each device.
#pragma once

#include "core/kernel.hpp"

namespace gdn {

std::span<const Kernel> all_kernels();

// A null or empty name finds null. An unknown one is refused as `argument`, with the valid names.
[[nodiscard]] bool find_kernel(const char* argument, const char* name, const Kernel*& kernel);

}  // namespace gdn
