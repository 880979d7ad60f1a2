// The emulator is slow, so tests reach what long calls do by shrinking the thresholds.
#pragma once

#include <cstdlib>

#include "kernel.hpp"

namespace tests {

// Plans that are made while it lives take these settings, on top of the earlier ones.
class Tuned {
 public:
  explicit Tuned(const std::string& settings) : note_("tuned with " + settings) {
    if (const char* earlier = std::getenv(kVariable)) earlier_ = earlier;
    set_variable(kVariable, (earlier_ + "," + settings).c_str());
  }
  Tuned(const Tuned&) = delete;
  Tuned& operator=(const Tuned&) = delete;
  ~Tuned() { set_variable(kVariable, earlier_.c_str()); }

 private:
  static constexpr const char* kVariable = "GDNKIT_GPU_TUNING";
  Note note_;
  std::string earlier_;
};

// Any sequence of two chunks or more is split, into segments of one or two.
constexpr const char* kShortSegments =
    "split_warps=1000,card_warps=1,shortest_segment=1,longest_segment=2,fewest_segments=2";
constexpr const char* kSmallestPasses = "pass_kib=1";

inline int64_t launches(const Kernel& kernel, const Case& c, const Placement& placement) {
  const Runner runner = kernel.bind(c, placement);
  const int64_t count = runner.device().count_launches([&] { runner.launch(); });
  runner.finish();
  return count;
}

}  // namespace tests
