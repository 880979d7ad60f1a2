#include "cli/target.hpp"

#include <cstdlib>

#include "cli/output.hpp"

namespace cli {
namespace {

using harness::BadInput;

gdnkit::KernelInfo find_kernel(const std::string& name, const std::string& source) {
  std::vector<std::string> names;
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    if (name == kernel.name) return kernel;
    names.emplace_back(kernel.name);
  }
  throw BadInput(source + ": found '" + name + "', expected one of " + join(names));
}

// The library's refusal says why a device or kernel is missing.
void require_available(gdn_device device, const char* kernel) {
  gdnkit::Config config;
  config.key_heads = config.value_heads = 1;
  config.key_dim = config.value_dim = 128;
  config.device = device;
  config.kernel = kernel;
  const gdnkit::Plan plan(config);
}

}  // namespace

Target::Target(const Arguments& arguments)
    : kernels(arguments.kernels), threads(arguments.threads) {
  std::string source = "--kernel";
  const char* const forced = std::getenv("GDNKIT_KERNEL");
  if (kernels.empty() && forced != nullptr && *forced != '\0') {
    source = "GDNKIT_KERNEL";
    kernels.emplace_back(forced);
  }
  if (!arguments.device.empty()) {
    device = static_cast<gdn_device>(gdnkit::Config().set("device", arguments.device).device);
  }
  for (const std::string& name : kernels) {
    const auto home = static_cast<gdn_device>(find_kernel(name, source).device);
    if (device.value_or(home) != home) {
      throw BadInput(format("%s: %s runs on the device %s, but %s is asked for", source.c_str(),
                            name.c_str(), harness::device_name(home),
                            harness::device_name(*device)));
    }
    device = home;
    require_available(home, name.c_str());
  }
  if (device && kernels.empty()) require_available(*device, nullptr);

  for (const std::string& assignment : arguments.assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      throw BadInput("--set: found '" + assignment + "', expected OPTION=VALUE");
    }
    options[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  if (!arguments.precision.empty()) options["precision"] = arguments.precision;
}

harness::Settings Target::settings() const {
  harness::Settings settings;
  if (!kernels.empty()) settings.kernel = kernels.front();
  settings.device = device;
  settings.threads = threads;
  return settings;
}

}  // namespace cli
