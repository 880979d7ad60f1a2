#pragma once

#include "core/options.hpp"

namespace gdn {

// Checks every field but `kernel`, and resolves the defaults.
[[nodiscard]] bool resolve_config(const gdn_config& config, Options& options);

const char* device_name(gdn_device device);

}  // namespace gdn
