#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "harness/system/process.hpp"

namespace harness {

// GPU plans that are made while it lives take these settings, such as "chunks_ahead=1,pass_kib=40",
// on top of the environment's own.
class ScopedTuning {
 public:
  explicit ScopedTuning(const std::string& settings) {
    if (const char* set = std::getenv(kVariable)) before_ = set;
    if (settings.empty()) return;
    set_variable(kVariable, (before_.value_or("") + "," + settings).c_str());  // the last one wins
  }
  ScopedTuning(const ScopedTuning&) = delete;
  ScopedTuning& operator=(const ScopedTuning&) = delete;
  ~ScopedTuning() { set_variable(kVariable, before_ ? before_->c_str() : nullptr); }

 private:
  static constexpr const char* kVariable = "GDNKIT_GPU_TUNING";
  std::optional<std::string> before_;
};

}  // namespace harness
