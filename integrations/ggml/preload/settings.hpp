// The preload library's environment variables. A bad value ends the program.
#pragma once

#include "recipe.hpp"

namespace gdn::ggml {

struct Settings {
  Settings();

  bool statistics;
  bool with_gpu;
  bool fuse;
  Target target;
};

}  // namespace gdn::ggml
