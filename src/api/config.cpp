// One table of the config's fields serves both gdn_config_set and the checks of a plan.
#include "api/config.hpp"

#include <charconv>
#include <cmath>
#include <limits>
#include <locale>
#include <new>
#include <sstream>
#include <string_view>

#include "api/registry.hpp"
#include "api/structs.hpp"

namespace gdn {
namespace {

// In the order of their enumerations.
constexpr const char* kDevices[] = {"cpu", "cuda", "hip", "emulator"};
constexpr const char* kPrecisions[] = {"precise", "fast", "reproducible"};
constexpr const char* kHeadMaps[] = {"grouped", "tiled"};
constexpr const char* kLayouts[] = {"kv", "vk"};
constexpr const char* kGates[] = {"log", "softplus", "bounded"};
constexpr const char* kBetaForms[] = {"given", "sigmoid", "2sigmoid"};
constexpr const char* kActivations[] = {"none", "silu", "sigmoid"};
constexpr const char* kBooleans[] = {"false", "true"};

struct IntegerField {
  const char* name;
  int32_t gdn_config::*member;
  int32_t low, high;
  const char* const* words = nullptr;  // by value, where the values have names
};

constexpr IntegerField kIntegerFields[] = {
    {"key_heads", &gdn_config::key_heads, 1, GDN_MAX_HEADS},
    {"value_heads", &gdn_config::value_heads, 1, GDN_MAX_HEADS},
    {"key_dim", &gdn_config::key_dim, 1, GDN_MAX_HEAD_DIM},
    {"value_dim", &gdn_config::value_dim, 1, GDN_MAX_HEAD_DIM},
    {"device", &gdn_config::device, 0, 3, kDevices},
    {"precision", &gdn_config::precision, 0, 2, kPrecisions},
    {"head_map", &gdn_config::head_map, 0, 1, kHeadMaps},
    {"state_layout", &gdn_config::state_layout, 0, 1, kLayouts},
    {"per_channel_gate", &gdn_config::per_channel_gate, 0, 1, kBooleans},
    {"gate", &gdn_config::gate, 0, 2, kGates},
    {"beta_form", &gdn_config::beta_form, 0, 2, kBetaForms},
    {"qk_l2norm", &gdn_config::qk_l2norm, 0, 1, kBooleans},
    {"conv_width", &gdn_config::conv_width, 0, GDN_MAX_CONV_WIDTH},
    {"conv_activation", &gdn_config::conv_activation, 0, 1, kActivations},
    {"gated_norm", &gdn_config::gated_norm, 0, 1, kBooleans},
    {"norm_activation", &gdn_config::norm_activation, 1, 2, kActivations},
};

struct RealField {
  const char* name;
  double gdn_config::*member;
  double low, high;
  const char* expected;
};

constexpr double kLargest = std::numeric_limits<float>::max();  // kernels compute in fp32

constexpr RealField kRealFields[] = {
    {"scale", &gdn_config::scale, -kLargest, kLargest, "a finite number"},
    {"l2norm_eps", &gdn_config::l2norm_eps, 0, kLargest, "a finite number, 0 or more"},
    {"l2norm_floor", &gdn_config::l2norm_floor, 0, 1, "a number from 0 to 1"},
    {"gate_bound", &gdn_config::gate_bound, -kLargest, 0, "a finite number, 0 or less"},
    {"norm_eps", &gdn_config::norm_eps, 0, kLargest, "a finite number, 0 or more"},
};

template <class... Found>
bool refuse_value(const IntegerField& field, Found... found) {
  Message message = Message::start();
  ((message << field.name << ": found ") << ... << found) << ", expected ";
  if (field.words == nullptr) {
    message << field.low << " to " << field.high;
    return false;
  }
  for (int32_t value = field.low; value <= field.high; ++value) {
    if (value > field.low) message << (value < field.high ? ", " : " or ");
    message << field.words[value];
  }
  return false;
}

bool set_field(const IntegerField& field, const char* value, gdn_config& config) {
  std::string_view text = value;
  if (field.words == kBooleans) {
    if (text == "True" || text == "1") text = "true";
    if (text == "False" || text == "0") text = "false";
  }
  int32_t number = field.low;
  if (field.words != nullptr) {
    while (number <= field.high && text != field.words[number]) ++number;
  } else {
    const char* end = text.data() + text.size();
    const std::from_chars_result parsed = std::from_chars(text.data(), end, number);
    if (parsed.ec != std::errc{} || parsed.ptr != end) number = -1;
  }
  if (number < field.low || number > field.high) return refuse_value(field, "\"", value, "\"");
  config.*field.member = number;
  return true;
}

bool set_field(const RealField& field, const char* value, gdn_config& config) {
  // Unlike strtod this ignores the process's locale, and unlike from_chars every runtime has it.
  std::istringstream stream(value);
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof() || number < field.low || number > field.high) {
    return refuse(field.name, ": found \"", value, "\", expected ", field.expected);
  }
  config.*field.member = number;
  return true;
}

bool set_kernel(const char* value, gdn_config& config) {
  const Kernel* kernel = nullptr;
  if (!find_kernel("kernel", value, kernel)) return false;
  config.kernel = kernel != nullptr ? kernel->name : nullptr;  // outlives `value`
  return true;
}

bool set_by_name(const char* name, const char* value, gdn_config& config) {
  const std::string_view wanted = name;
  for (const IntegerField& field : kIntegerFields) {
    if (wanted == field.name) return set_field(field, value, config);
  }
  for (const RealField& field : kRealFields) {
    if (wanted == field.name) return set_field(field, value, config);
  }
  if (wanted == "kernel") return set_kernel(value, config);

  Message message = Message::start();
  message << "option: found \"" << name << "\", expected one of ";
  for (const IntegerField& field : kIntegerFields) message << field.name << ", ";
  for (const RealField& field : kRealFields) message << field.name << ", ";
  message << "kernel";
  return false;
}

bool check_fields(const gdn_config& config) {
  for (const IntegerField& field : kIntegerFields) {
    const int32_t value = config.*field.member;
    if (value < field.low || value > field.high) return refuse_value(field, value);
  }
  for (const RealField& field : kRealFields) {
    const double value = config.*field.member;
    const bool default_scale = field.member == &gdn_config::scale && std::isnan(value);
    if (!default_scale && !(value >= field.low && value <= field.high)) {
      return refuse(field.name, ": found ", value, ", expected ", field.expected);
    }
  }
  return config.value_heads % config.key_heads == 0 ||
         refuse("value_heads: found ", config.value_heads, ", expected a multiple of key_heads (",
                config.key_heads, ")");
}

}  // namespace

bool resolve_config(const gdn_config& config, Options& options) {
  if (!check_fields(config)) return false;
  options = {
      .key_heads = config.key_heads,
      .value_heads = config.value_heads,
      .key_dim = config.key_dim,
      .value_dim = config.value_dim,
      .precision = static_cast<gdn_precision>(config.precision),
      .head_map = static_cast<gdn_head_map>(config.head_map),
      .state_layout = static_cast<gdn_state_layout>(config.state_layout),
      .gate = static_cast<gdn_gate>(config.gate),
      .beta_form = static_cast<gdn_beta_form>(config.beta_form),
      .per_channel_gate = config.per_channel_gate != 0,
      .qk_l2norm = config.qk_l2norm != 0,
      .gated_norm = config.gated_norm != 0,
      .conv_width = config.conv_width,
      .conv_activation = static_cast<gdn_activation>(config.conv_activation),
      .norm_activation = static_cast<gdn_activation>(config.norm_activation),
      .scale = std::isnan(config.scale) ? 1 / std::sqrt(config.key_dim) : config.scale,
      .l2norm_eps = config.l2norm_eps,
      .l2norm_floor = config.l2norm_floor,
      .gate_bound = config.gate_bound,
      .norm_eps = config.norm_eps,
  };
  return true;
}

const char* device_name(gdn_device device) { return kDevices[device]; }

}  // namespace gdn

gdn_status gdn_config_set(gdn_config* config, const char* name, const char* value) try {
  using namespace gdn;
  gdn_config spare;
  const gdn_config* current = complete("config", config, spare);
  if (current == nullptr || !check_not_null("name", name) || !check_not_null("value", value)) {
    return GDN_INVALID_ARGUMENT;
  }
  gdn_config changed = *current;
  if (!set_by_name(name, value, changed)) return GDN_INVALID_ARGUMENT;

  const size_t size = std::min(current->struct_size, sizeof changed);
  if (std::memcmp(reinterpret_cast<const char*>(&changed) + size,
                  reinterpret_cast<const char*>(current) + size, sizeof changed - size) != 0) {
    return fail(GDN_INVALID_ARGUMENT, "config.struct_size: found ", size,
                ", expected a struct long enough to have ", name);
  }
  write_back(changed, config);
  return GDN_OK;
} catch (const std::bad_alloc&) {
  return gdn::fail(GDN_OUT_OF_MEMORY, "config: out of memory");
}
