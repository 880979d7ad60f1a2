// The emulator is slow, so tests reach what long calls do by shrinking the thresholds.
#pragma once

#include "harness/runner/tuning.hpp"
#include "kernel.hpp"

namespace tests {

// Failures name the settings.
class Tuned : ScopedTuning {
 public:
  explicit Tuned(const std::string& settings)
      : ScopedTuning(settings), note_("tuned with " + settings) {}

 private:
  Note note_;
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
