#include "core/kernel.hpp"

namespace gdn {

std::span<const Kernel> cpu_kernels() { return {}; }

}  // namespace gdn
