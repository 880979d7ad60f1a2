#include "harness/cases/case.hpp"

#include <algorithm>

#include "harness/cases/operands.hpp"
#include "harness/cases/spelling.hpp"

namespace harness {
namespace {

void apply(gdnkit::Config& config, const std::string& name, const std::string& value) {
  if (value.find('\0') != std::string::npos) {
    throw BadInput("option " + name + " is " + quote(value) + ", which holds a NUL character");
  }
  if (gdn_config_set(&config, name.c_str(), value.c_str()) != GDN_OK) {
    throw BadInput(gdn_last_error());
  }
}

}  // namespace

const std::vector<std::string>& option_names() {
  static const std::vector<std::string> kNames = {
      "scale",           "head_map",  "state_layout", "qk_l2norm",  "l2norm_eps",      "gate",
      "gate_bound",      "beta_form", "precision",    "conv_width", "conv_activation", "gated_norm",
      "norm_activation", "norm_eps",  "l2norm_floor"};
  return kNames;
}

const Tensor& Case::operator[](const std::string& input) const {
  const auto found = inputs.find(input);
  if (found == inputs.end()) throw BadInput("tensor " + input + " is missing");
  return found->second;
}

void Case::set_option(const std::string& name, const std::string& value) {
  const auto& names = option_names();
  if (std::count(names.begin(), names.end(), name) == 0) {
    throw BadInput("unknown option " + quote(name) + "; " + suggest(name, names));
  }
  std::string text = folded(value);
  if (name == "qk_l2norm" || name == "gated_norm") {
    if (text == "1") text = "true";
    if (text == "0") text = "false";
  }
  // Python's kernels spell the default scale as None.
  if (name == "scale" && (text == "none" || text == "null")) {
    options.erase(name);
    return;
  }
  gdnkit::Config trial;
  apply(trial, name, text);
  options[name] = text;
}

void Case::convert(const std::string& input, gdn_dtype dtype) {
  if (has(input) && inputs[input].dtype() != dtype) inputs[input] = inputs[input].as(dtype);
}

Sizes Case::sizes() const {
  const Shape& q = (*this)["q"].shape();
  const Shape& v = (*this)["v"].shape();
  return {.tokens = q.at(0),
          .sequences = has("cu_seqlens") ? (*this)["cu_seqlens"].size() - 1 : 1,
          .snapshots = has("snapshot_at") ? (*this)["snapshot_at"].size() : 0,
          .key_heads = q.at(1),
          .value_heads = v.at(1),
          .key_dim = q.at(2),
          .value_dim = v.at(2),
          .conv_width = has("conv_weight") ? (*this)["conv_weight"].shape().at(1) : 0};
}

Indices Case::offsets() const {
  return has("cu_seqlens") ? (*this)["cu_seqlens"].indices() : Indices{0, sizes().tokens};
}

Indices Case::lengths() const {
  Indices lengths = offsets();
  for (size_t n = 0; n + 1 < lengths.size(); ++n) lengths[n] = lengths[n + 1] - lengths[n];
  lengths.pop_back();
  return lengths;
}

gdnkit::Config Case::config() const {
  gdnkit::Config config;
  const Sizes s = sizes();
  config.key_heads = static_cast<std::int32_t>(s.key_heads);
  config.value_heads = static_cast<std::int32_t>(s.value_heads);
  config.key_dim = static_cast<std::int32_t>(s.key_dim);
  config.value_dim = static_cast<std::int32_t>(s.value_dim);
  config.conv_width = static_cast<std::int32_t>(s.conv_width);
  config.per_channel_gate = has("g") && (*this)["g"].rank() == 3 ? 1 : 0;
  config.gated_norm = has("z") ? 1 : 0;
  for (const auto& [name, value] : options) apply(config, name, value);
  return config;
}

std::map<std::string, Shape> Case::output_shapes() const {
  const bool has_history = sizes().conv_width > 1;
  std::map<std::string, Shape> shapes;
  for (const std::string& name : output_names()) {
    if (is_gradient(name)) {
      const std::string of = name.substr(2);
      if (has_gradients() && has(of)) shapes[name] = (*this)[of].shape();
      continue;
    }
    if (name.ends_with("snapshots") && !has("snapshot_at")) continue;
    if (name.find("history") != std::string::npos && !has_history) continue;
    shapes[name] = allowed_shapes(*this, name)[0].extents;
  }
  return shapes;
}

}  // namespace harness
