#include "harness/cases/case_file.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <sstream>

#include "harness/cases/operands.hpp"
#include "harness/cases/spelling.hpp"
#include "harness/system/files.hpp"

namespace harness {
namespace {

constexpr std::string_view kExpect = "expect.";

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::count(names.begin(), names.end(), name) != 0;
}

// ---- Names ----

std::string usual_name(const std::string& name) {
  static const std::map<std::string, std::string> kAliases = {
      {"query", "q"},
      {"key", "k"},
      {"value", "v"},
      {"out", "o"},
      {"output", "o"},
      {"core_attn_out", "o"},
      {"last_recurrent_state", "final_state"},
      {"db", "d_beta"},
      {"dh0", "d_initial_state"},
      {"dht", "d_final_state"}};
  if (const auto alias = kAliases.find(name); alias != kAliases.end()) return alias->second;
  const std::string spaced = name.starts_with('d') ? "d_" + name.substr(1) : "";  // as in dq
  return is_gradient(spaced) ? spaced : name;
}

void add(Tensors& tensors, const std::string& name, Tensor& tensor) {
  const std::string usual = usual_name(name);
  if (!tensors.emplace(usual, std::move(tensor)).second) {
    throw BadInput("tensor " + usual + " is given twice, under two of its names");
  }
}

// ---- Metadata ----

bool takes(const std::string& option, const std::string& value) {
  try {
    Case().set_option(option, value);
    return true;
  } catch (const BadInput&) {
    return false;
  }
}

// Whether `key` is what other code calls the option.
bool is_other_name(const std::string& option, const std::string& key) {
  static const std::multimap<std::string, std::string> kParts = {
      {"qk_l2norm", "l2norm"}, {"l2norm_eps", "l2normeps"},  {"l2norm_eps", "l2eps"},
      {"head_map", "head"},    {"state_layout", "layout"},   {"state_layout", "state"},
      {"gate", "gate"},        {"gate_bound", "lowerbound"}, {"beta_form", "beta"}};
  const std::string letters = letters_of(key);
  const auto [first, end] = kParts.equal_range(option);
  return std::any_of(
             first, end,
             [&](const auto& part) { return letters.find(part.second) != std::string::npos; }) ||
         (option == "scale" && contains({"softmaxscale", "scaling"}, letters)) ||
         (option == "norm_eps" && letters == "normepsilon");
}

// Whether a key that is no option was meant as `option`. "date" is one letter from "gate" and
// "revision" two from "precision", so a looser match also needs a value that the option takes.
bool meant_as(const std::string& option, const std::string& key, const std::string& value) {
  const int sure = option.size() >= 8 ? 1 : 0;
  const int distance = edit_distance(key, option);
  if (distance <= sure) return true;
  return (distance == sure + 1 || is_other_name(option, key)) && takes(option, value);
}

void refuse_misspelling(const std::string& key, const std::string& value) {
  std::string meant = edit_distance(key, "tolerance") <= 1 ? "tolerance" : "";
  for (const std::string& option : option_names()) {
    if (meant.empty() && meant_as(option, key, value)) meant = option;
  }
  if (!meant.empty())
    throw BadInput("unknown option " + quote(key) + "; did you mean " + meant + "?");
}

double parse_tolerance(const std::string& value) {
  std::istringstream text(folded(value));  // Apple's runtime has no from_chars for a double
  double tolerance = 0;
  if (!(text >> tolerance) || !text.eof() || !std::isfinite(tolerance) || tolerance <= 0) {
    throw BadInput("tolerance is " + quote(value) + ", expected a positive number");
  }
  return tolerance;
}

void take_metadata(Case& c, const std::string& key, const std::string& value) {
  if (key == "about") {
    c.about = value;
  } else if (key == "tolerance") {
    c.tolerance = parse_tolerance(value);
  } else if (contains(option_names(), key)) {
    c.set_option(key, value);
  } else if (key == "head_first" && folded(value) == "true") {
    throw BadInput("head_first is true, expected tokens before heads and no head-first layout");
  } else {
    refuse_misspelling(key, value);
  }
}

// ---- Shapes ----

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Adds or removes axes of one element, if that is all that stands between a tensor and `shape`.
void fit(Tensors& tensors, const std::string& name, const Shape& shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.rank() == std::ssize(shape)) return;
  if (without_ones(found->second.shape()) == without_ones(shape)) found->second.reshape(shape);
}

// The gradient of dt_bias may be as flat as modules keep that.
void fit_output_axes(Tensors& outputs, const std::string& name, const Shape& shape) {
  fit(outputs, name, shape);
  const auto found = outputs.find(name);
  if (name == "d_dt_bias" && found != outputs.end() &&
      found->second.shape() == Shape{element_count(shape)}) {
    found->second.reshape(shape);
  }
}

// [B, L, ...] becomes [B L, ...].
void merge_batch_axis(Tensor& tensor) {
  Shape shape(tensor.shape().begin() + 1, tensor.shape().end());
  shape[0] = element_count({tensor.shape()[0], shape[0]});
  tensor.reshape(shape);
}

void merge_batch_axes(Case& c) {
  if (!c.has("q") || c["q"].rank() != 4) return;
  const int64_t batch = c["q"].shape()[0];
  const int64_t length = c["q"].shape()[1];
  if (batch != 1 && (c.has("cu_seqlens") || c["q"].size() == 0)) {
    throw BadInput("q has shape " + to_string(c["q"].shape()) +
                   ", expected a batch axis of 1 with cu_seqlens or without tokens");
  }
  const std::map<std::string, int> least_rank = {
      {"parent_ids", 2}, {"beta", 3}, {"g", 3}, {"d_beta", 3}, {"d_g", 3}};
  for (Tensors* tensors : {&c.inputs, &c.expected}) {
    for (auto& [name, tensor] : *tensors) {
      const Shape& shape = tensor.shape();
      const int rank = least_rank.count(name) != 0 ? least_rank.at(name) : 4;
      const bool fits = tensor.rank() >= rank && shape[0] == batch && shape[1] == length;
      const bool wrong_in_another_axis =
          tensor.rank() >= 4 && shape[0] == 1;  // validate() says which
      if (is_per_token(name) && (fits || wrong_in_another_axis)) merge_batch_axis(tensor);
    }
  }
  if (batch == 1) return;
  Indices offsets = iota(0, batch + 1);
  for (int64_t& offset : offsets) offset *= length;
  c.inputs["cu_seqlens"] = Tensor::of_indices(offsets, GDN_I64);
}

// Parameters as modules keep them, and per-sequence tensors with or without an axis of 1 in front.
void fit_small_axes(Case& c) {
  for (const char* name : {"cu_seqlens", "snapshot_at", "last_accepted", "A_log", "conv_bias"}) {
    if (c.has(name)) fit(c.inputs, name, {c[name].size()});
  }
  if (c.has("conv_weight") && c["conv_weight"].rank() == 3) {
    fit(c.inputs, "conv_weight", {c["conv_weight"].shape()[0], c["conv_weight"].shape()[2]});
  }
  const bool sized = c.has("q") && c["q"].rank() == 3 && c.has("v") && c["v"].rank() == 3 &&
                     (!c.has("conv_weight") || c["conv_weight"].rank() == 2);
  if (!sized) return;
  const Sizes s = c.sizes();
  const bool in_range =
      std::max({s.key_heads, s.value_heads, s.key_dim, s.value_dim}) < INT32_MAX / 2;
  if (!in_range) return;
  const Shape per_channel = {s.value_heads, s.key_dim};
  if (c.has("dt_bias") && c["dt_bias"].rank() == 1 && s.key_dim > 1 &&
      c["dt_bias"].size() == element_count(per_channel)) {
    c.inputs["dt_bias"].reshape(per_channel);
  }
  fit(c.inputs, "dt_bias", {s.value_heads});
  fit(c.inputs, "dt_bias", per_channel.back() > 1 ? per_channel : Shape{s.value_heads});
  fit(c.inputs, "norm_weight", {s.value_dim});
  auto shapes = c.output_shapes();
  for (const char* name : {"initial_state", "d_final_state"}) {
    fit(c.inputs, name, shapes["final_state"]);
  }
  for (const auto& [name, shape] : c.output_shapes()) fit_output_axes(c.expected, name, shape);
  if (s.conv_width > 1) fit(c.inputs, "initial_history", shapes["final_history"]);
}

// Whether q and v make sense as [Hk, T, K] and [Hv, T, V], and something else agrees.
bool looks_head_first(const Case& c) {
  if (!c.has("q") || !c.has("v") || c["q"].rank() < 3 || c["v"].rank() < 3) return false;
  const auto from_end = [](const Tensors& tensors, const char* name, int axis) -> int64_t {
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.rank() < axis) return -1;
    return found->second.shape().end()[-axis];
  };
  const int64_t key_heads = from_end(c.inputs, "q", 3);
  const int64_t heads = from_end(c.inputs, "v", 3);
  const int64_t tokens = from_end(c.inputs, "v", 2);
  if (from_end(c.inputs, "q", 2) != tokens || key_heads < 1 || heads % key_heads != 0) return false;
  if (from_end(c.inputs, "initial_state", 3) == tokens) return false;
  const bool packed = c.has("cu_seqlens") && is_index(c["cu_seqlens"].dtype()) &&
                      c["cu_seqlens"].size() > 0 && c["cu_seqlens"].indices().back() == tokens;
  return key_heads != heads || tokens > GDN_MAX_HEADS ||
         (heads != tokens &&
          (packed || from_end(c.inputs, "initial_state", 3) == heads ||
           from_end(c.expected, "final_state", 3) == heads ||
           from_end(c.inputs, "beta", 1) == heads || from_end(c.inputs, "A_log", 1) == heads ||
           from_end(c.inputs, "parent_ids", 1) == tokens));
}

// With as many key heads as value heads, a head-first case is valid, and only its state tells.
void refuse_head_first_state(const Case& c, const Tensor& state) {
  const Sizes s = c.sizes();
  const int64_t heads = state.rank() >= 3 ? state.shape().end()[-3] : s.value_heads;
  if (heads == s.value_heads || heads * s.sequences != s.tokens) return;
  throw BadInput(
      "final_state has " + std::to_string(heads) +
      " heads, so q and v seem to have a head-first layout, [H, T, D], expected [T, H, D]");
}

Case to_case(TensorFile&& file, const Options& overrides) {
  Case c;
  for (const auto& [key, value] : file.metadata) {
    if (overrides.count(key) == 0) take_metadata(c, key, value);
  }
  for (const auto& [name, value] : overrides) c.set_option(name, value);
  Tensors stored;  // a dump may hold its outputs too
  for (auto& [name, tensor] : file.tensors) {
    if (name.starts_with(kExpect)) {
      check_type(name, tensor.dtype(), file.stored_types[name]);
      add(c.expected, name.substr(kExpect.size()), tensor);
    } else if (contains(output_names(), usual_name(name))) {
      stored.emplace(usual_name(name), std::move(tensor));
    } else {
      if (contains(input_names(), usual_name(name))) {
        check_type(usual_name(name), tensor.dtype(), file.stored_types[name]);
      }
      add(c.inputs, name, tensor);
    }
  }
  const bool head_first = looks_head_first(c);
  try {
    merge_batch_axes(c);
    fit_small_axes(c);
    c.validate();
  } catch (const BadInput& error) {
    if (!head_first) throw;
    throw BadInput("q and v seem to have a head-first layout, [H, T, D], expected [T, H, D]: " +
                   std::string(error.what()));
  }
  if (stored.count("final_state") != 0) refuse_head_first_state(c, stored["final_state"]);
  return c;
}

void fit_output(Tensors& outputs, const std::string& name, const Shape& shape,
                std::vector<std::string>* transposed) {
  Tensor& tensor = outputs[name];
  const std::string found = to_string(tensor.shape());
  const bool per_token = is_per_token(name);
  if (per_token && tensor.rank() == std::ssize(shape) + 1) merge_batch_axis(tensor);
  fit_output_axes(outputs, name, shape);
  if (tensor.shape() == shape) return;

  Shape swapped = shape;
  const int axis = per_token ? 0 : static_cast<int>(shape.size()) - 2;
  if (axis >= 0) std::swap(swapped[axis], swapped[axis + 1]);
  fit(outputs, name, swapped);
  const bool is_swapped = tensor.shape() == swapped;
  if (is_swapped && shape.size() == 4 && transposed != nullptr) {
    tensor = tensor.transposed();
    transposed->push_back(name);
    return;
  }
  throw BadInput(name + " has shape " + found +
                 (is_swapped && per_token ? ", a head-first layout" : "") + ", expected " +
                 to_string(shape));
}

}  // namespace

Case parse_case(std::string_view bytes, const Options& overrides) {
  return to_case(parse_safetensors(bytes), overrides);
}

Case read_case(const std::string& path, const Options& overrides) {
  const MappedFile file(path);
  return naming_file(path, [&] { return parse_case(file.bytes(), overrides); });
}

Tensors read_outputs(const std::string& path, const Case& of,
                     std::vector<std::string>* transposed) {
  TensorFile file = read_safetensors(path);
  return naming_file(path, [&] {
    const auto shapes = of.output_shapes();
    std::vector<std::string> names;
    names.reserve(shapes.size());
    for (const auto& output : shapes) names.push_back(output.first);
    Tensors outputs;
    for (auto& [name, tensor] : file.tensors) {
      if (!contains(names, usual_name(name))) continue;
      check_type(usual_name(name), tensor.dtype(), file.stored_types[name]);
      add(outputs, name, tensor);
    }
    if (outputs.empty()) throw BadInput("no output found, expected any of " + join(names));
    if (outputs.count("final_state") != 0) refuse_head_first_state(of, outputs["final_state"]);
    for (const auto& [name, shape] : shapes) {
      if (outputs.count(name) != 0) fit_output(outputs, name, shape, transposed);
    }
    return outputs;
  });
}

std::vector<std::string> stray_gradients(const std::string& path, const Case& of) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : read_safetensors(path).tensors) {
    const std::string usual = usual_name(name);
    const bool is_output = is_gradient(usual) && contains(output_names(), usual);
    if (is_output && of.output_shapes().count(usual) == 0) names.push_back(name);
  }
  return names;
}

void write_case(const std::string& path, const Case& c) {
  TensorFile file{c.inputs, c.options};
  for (const auto& [name, tensor] : c.expected) file.tensors[std::string(kExpect) + name] = tensor;
  if (!c.about.empty()) file.metadata["about"] = c.about;
  if (c.tolerance) {
    std::ostringstream text;
    text << std::setprecision(std::numeric_limits<double>::digits10) << *c.tolerance;
    file.metadata["tolerance"] = text.str();
  }
  write_safetensors(path, file);
}

}  // namespace harness
