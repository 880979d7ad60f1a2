#include "api/structs.hpp"

#include <limits>

namespace gdn {
namespace {

// Larger than any version's struct, so that most uninitialised sizes are caught.
constexpr size_t kMaxStructSize = 16384;

template <class Struct>
void init(Struct* given, size_t size) {
  if (given == nullptr || size < sizeof(size_t)) return;
  std::memset(given, 0, size);
  std::memcpy(given, &size, sizeof size);
  Struct defaults;
  set_defaults(defaults);
  write_back(defaults, given);
}

}  // namespace

void set_defaults(gdn_config& config) {
  config = {};
  config.scale = std::numeric_limits<double>::quiet_NaN();
  config.l2norm_eps = 1e-6;
  config.gate_bound = -5;
  config.conv_activation = GDN_ACTIVATION_SILU;
  config.norm_activation = GDN_ACTIVATION_SILU;
  config.norm_eps = 1e-6;
}

void set_defaults(gdn_call& call) { call = {}; }

void set_defaults(gdn_context& context) {
  context = {};
  context.share = GDN_ALL_SHARES;
}

void set_defaults(gdn_limits& limits) {
  limits = {};
  limits.sequences = 1;
}

void set_defaults(gdn_kernel_info& info) {
  info = {};
  info.name = info.algorithm = info.reason = "";
}

bool check_struct(const char* name, const void* given, size_t known_size) {
  if (!check_not_null(name, given)) return false;
  size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < sizeof size || size > kMaxStructSize || size % sizeof(int32_t) != 0) {
    return refuse(name, ".struct_size: found ", size, ", expected the struct's size (", known_size,
                  " in this version), as its init function sets it");
  }
  for (size_t offset = known_size; offset < size; ++offset) {
    if (static_cast<const unsigned char*>(given)[offset] != 0) {
      return refuse(name, ": found a field set at byte ", offset, ", expected none past the ",
                    known_size, " bytes that gdnkit ", gdn_version(), " knows");
    }
  }
  return true;
}

}  // namespace gdn

const char* gdn_version() { return GDN_VERSION_TEXT; }

void gdn_config_init(gdn_config* config, size_t size) { gdn::init(config, size); }
void gdn_call_init(gdn_call* call, size_t size) { gdn::init(call, size); }
void gdn_context_init(gdn_context* context, size_t size) { gdn::init(context, size); }
void gdn_limits_init(gdn_limits* limits, size_t size) { gdn::init(limits, size); }
void gdn_kernel_info_init(gdn_kernel_info* info, size_t size) { gdn::init(info, size); }
