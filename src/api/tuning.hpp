#pragma once

#include "core/gpu_tuning.hpp"

namespace gdn {

// Applies GDNKIT_GPU_TUNING, a list such as "chunked_from=8,pass_kib=40000".
[[nodiscard]] bool read_gpu_tuning(GpuTuning& tuning);

}  // namespace gdn
