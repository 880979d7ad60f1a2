#include "settings.hpp"

#include <cstdlib>

#include "report.hpp"

namespace gdn::ggml {
namespace {

// Whether the variable has the second of its two values.
bool departs(const std::string& name, const std::string& usual, const std::string& other) {
  const char* set = std::getenv(name.c_str());
  const std::string value = set != nullptr ? set : "";
  if (!value.empty() && value != usual && value != other) {
    fail(name + " is '" + value + "'; expected " + usual + " or " + other);
  }
  return value == other;
}

}  // namespace

Settings::Settings()
    : statistics(departs("GDNKIT_GGML_STATS", "0", "1")),
      with_gpu(departs("GDNKIT_GGML_WITH_GPU", "0", "1")),
      fuse(!departs("GDNKIT_GGML_FUSE", "1", "0")) {
  if (departs("GDNKIT_GGML_PRECISION", "precise", "fast")) target.precision = GDN_PRECISION_FAST;
}

}  // namespace gdn::ggml
