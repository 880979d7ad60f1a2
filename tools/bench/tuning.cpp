#include "bench/tuning.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/gpu_tuning.hpp"
#include "harness/bad_input.hpp"
#include "harness/cases/spelling.hpp"

namespace bench {
namespace {

using gdn::TuningField;
using harness::BadInput;
using harness::quote;

constexpr size_t kMostTunings = 256;  // all of them have their buffers on the device at once

const TuningField& find_field(const std::string& name) {
  std::vector<std::string> names;
  for (const TuningField& field : gdn::kTuningFields) {
    if (name == field.name) return field;
    names.emplace_back(field.name);
  }
  throw BadInput("--tune: unknown name " + quote(name) + "; " + harness::suggest(name, names));
}

std::string range_of(const TuningField& field) {
  return std::to_string(field.low) + " to " + std::to_string(field.high);
}

std::string setting_of(const TuningField& field, const std::string& text) {
  const char* end = text.data() + text.size();
  std::int32_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < field.low || value > field.high) {
    throw BadInput("--tune: found " + quote(text) + " for " + field.name + ", expected " +
                   range_of(field));
  }
  return field.name + ("=" + std::to_string(value));
}

std::vector<std::string> settings_of(const TuningField& field, const std::string& values) {
  std::vector<std::string> settings;
  for (size_t start = 0; start <= values.size();) {
    const size_t end = std::min(values.find(',', start), values.size());
    settings.push_back(setting_of(field, values.substr(start, end - start)));
    start = end + 1;
  }
  return settings;
}

std::string listed(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "," + second;
}

}  // namespace

std::vector<std::string> tunings_of(const std::vector<std::string>& sweeps) {
  std::vector<std::string> tunings = {""};
  std::set<std::string> names;
  for (const std::string& sweep : sweeps) {
    const size_t equals = sweep.find('=');
    if (equals == std::string::npos) {
      throw BadInput("--tune: found " + quote(sweep) + ", expected NAME=VALUE[,VALUE...]");
    }
    const TuningField& field = find_field(sweep.substr(0, equals));
    if (!names.insert(field.name).second) {
      throw BadInput("--tune: found " + quote(field.name) + " twice, expected one list of values");
    }
    const std::vector<std::string> settings = settings_of(field, sweep.substr(equals + 1));
    if (tunings.size() * settings.size() > kMostTunings) {
      throw BadInput("--tune: expected at most " + std::to_string(kMostTunings) + " combinations");
    }
    std::vector<std::string> product;
    for (const std::string& tuning : tunings) {
      for (const std::string& setting : settings) product.push_back(listed(tuning, setting));
    }
    tunings = product;
  }
  return tunings;
}

std::string describe_tuning_choices() {
  const gdn::GpuTuning defaults;
  std::string text;
  for (const TuningField& field : gdn::kTuningFields) {
    text.append("  ").append(field.name).append(": ").append(range_of(field));
    text.append(", default ").append(std::to_string(defaults.*field.member)).append("\n");
  }
  return text;
}

}  // namespace bench
