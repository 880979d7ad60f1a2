#include "api/tuning.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "api/error.hpp"

namespace gdn {
namespace {

constexpr const char* kVariable = "GDNKIT_GPU_TUNING";

bool refuse_name(const char* list) {
  Message message = Message::start();
  message << kVariable << ": found '" << list << "', expected name=value, with names among";
  for (const TuningField& field : kTuningFields) message << " " << field.name;
  return false;
}

bool apply(std::string_view setting, const char* list, GpuTuning& tuning) {
  const size_t equals = setting.find('=');
  const auto* field =
      std::ranges::find(kTuningFields, setting.substr(0, equals), &TuningField::name);
  if (equals == std::string_view::npos || field == std::end(kTuningFields))
    return refuse_name(list);
  const char* end = setting.data() + setting.size();
  int32_t& value = tuning.*field->member;
  const auto [stop, error] = std::from_chars(setting.data() + equals + 1, end, value);
  return (error == std::errc() && stop == end && value >= field->low && value <= field->high) ||
         refuse(kVariable, ": found '", list, "', expected ", field->name, " from ", field->low,
                " to ", field->high);
}

}  // namespace

bool read_gpu_tuning(GpuTuning& tuning) {
  const char* list = std::getenv(kVariable);
  for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find_first_of(", "));
    if (!setting.empty() && !apply(setting, list, tuning)) return false;
    rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
  }
  return true;
}

}  // namespace gdn
