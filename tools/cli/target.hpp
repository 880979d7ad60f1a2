// Where the command line and the environment say that cases are computed, and with which options.
#pragma once

#include "cli/commands.hpp"
#include "harness/runner/runner.hpp"

namespace cli {

struct Target {
  std::vector<std::string> kernels;  // of --kernel, else of GDNKIT_KERNEL; they are on `device`
  std::optional<gdn_device> device;  // of --device, else of the kernels
  harness::Options options;          // of --set and --precision
  int threads = 0;

  // Throws if a name is unknown, if the names contradict each other or if this machine lacks one.
  explicit Target(const Arguments& arguments);

  // For the first kernel, if any.
  [[nodiscard]] harness::Settings settings() const;
};

}  // namespace cli
