#include "harness/runner/metric.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace harness {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kErrorPerToken = 1.2e-7;
constexpr double kGradientBound = 1e-4;

// The furthest that rounding to a 16-bit `dtype` can have moved a number that became `value`.
double rounding(float value, gdn_dtype dtype) {
  if (dtype == GDN_F32) return 0;
  const double binade = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0x7f800000);
  return dtype == GDN_BF16 ? std::max(binade * 0x1p-8, 0x1p-134)
                           : std::max(binade * 0x1p-11, 0x1p-25);
}

double excess(float out, float ref, gdn_dtype dtype) {
  if (std::isfinite(out) && std::isfinite(ref)) {
    return std::max(0.0, std::abs(double{out} - ref) - rounding(out, dtype));
  }
  const float stored = dtype == GDN_F32 ? ref : widen(narrow(ref, dtype), dtype);
  return out == stored ? 0 : kInfinity;
}

double log_decay(const gdn_config& config, double g, double a_log) {
  if (config.gate == GDN_GATE_SOFTPLUS) return -std::exp(a_log) * std::log1p(std::exp(g));
  if (config.gate == GDN_GATE_LOG) return g;
  return config.gate_bound / (1 + std::exp(-std::exp(a_log) * g));
}

// For each value head, the most tokens that it ever remembers: the sum of the decays since each
// earlier token, which is about the lesser of 1 / |g| and the tokens so far.
std::vector<double> memories(const Case& c) {
  const Sizes s = c.sizes();
  const gdnkit::Config config = c.config();
  const auto values = [&](const char* name, int64_t count) {
    return c.has(name) ? c[name].floats() : std::vector<float>(count);
  };
  const int64_t channels = config.per_channel_gate != 0 ? s.key_dim : 1;
  const int64_t gates = s.value_heads * channels;
  const std::vector<float> g = values("g", s.tokens * gates);
  const std::vector<float> a_log = values("A_log", s.value_heads);
  const std::vector<float> bias = values("dt_bias", s.value_heads);
  const bool decays = c.has("g");
  const Indices offsets = c.offsets();

  std::vector<double> longest(s.value_heads);
  for (int64_t n = 0; n < s.sequences; ++n) {
    std::vector<double> memory(gates);
    for (int64_t t = offsets[n]; t < offsets[n + 1]; ++t) {
      for (int64_t i = 0; i < gates; ++i) {
        const int64_t head = i / channels;
        const double raw = double{g[t * gates + i]} + bias[std::ssize(bias) == gates ? i : head];
        const double decay = decays ? std::exp(log_decay(config, raw, a_log[head])) : 1;
        memory[i] = memory[i] * std::min(1.0, decay) + 1;
        longest[head] = std::max(longest[head], memory[i]);
      }
    }
  }
  return longest;
}

bool is_finite(const Tensor& tensor, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; ++i) {
    if (!std::isfinite(tensor.at(i))) return false;
  }
  return true;
}

// Neither padding nor a gate of -inf can spoil a result.
NonFinite non_finite_in(const Case& c) {
  for (const auto& [name, tensor] : c.inputs) {
    if (is_index(tensor.dtype())) continue;
    const int64_t end = is_per_token(name) ? c.offsets().back() * tensor.row_size() : tensor.size();
    for (int64_t i = 0; i < end; ++i) {
      const float x = tensor.at(i);
      if (!std::isfinite(x) && !(name == "g" && x < 0)) return NonFinite::kExpected;
    }
  }
  return NonFinite::kWrong;
}

double norm_of_head(const Tensor& tensor, int64_t head) {
  const int64_t run = element_count({tensor.shape().begin() + 2, tensor.shape().end()});
  double squares = 0;
  for (int64_t first = head * run; first < tensor.size(); first += tensor.row_size()) {
    for (int64_t i = first; i < first + run; ++i) squares += double{tensor.at(i)} * tensor.at(i);
  }
  return std::sqrt(squares);
}

// A sum over tokens may cancel, so it is held to the size of d_g if that is larger.
std::vector<double> errors_of(const std::string& name, const Tensor& out, const Tensors& expected,
                              NonFinite non_finite) {
  if (!is_sum_over_tokens(name)) return head_errors(out, expected.at(name), non_finite);
  const Tensor sums = with_head_axis(name, expected.at(name));
  std::vector<double> errors = head_errors(with_head_axis(name, out), sums, non_finite);
  for (int64_t head = 0; head < std::ssize(errors) && expected.count("d_g") != 0; ++head) {
    const double ratio = norm_of_head(sums, head) / norm_of_head(expected.at("d_g"), head);
    if (ratio > 0 && ratio < 1) errors[head] *= ratio;
  }
  return errors;
}

}  // namespace

Tensor with_head_axis(const std::string& name, const Tensor& tensor) {
  Shape shape = tensor.shape();
  if (is_sum_over_tokens(name)) shape.insert(shape.begin(), 1);
  return tensor.reshaped(shape);
}

std::vector<double> head_errors(const Tensor& out, const Tensor& ref, NonFinite non_finite) {
  if (out.shape() != ref.shape() || out.rank() < 2) {
    throw BadInput("cannot compare shapes " + to_string(out.shape()) + " and " +
                   to_string(ref.shape()));
  }
  const int64_t heads = out.shape()[1];
  const int64_t run = element_count({out.shape().begin() + 2, out.shape().end()});
  std::vector<double> errors(heads);
  for (int64_t head = 0; head < heads; ++head) {
    double difference = 0;
    double norm = 0;
    for (int64_t row = 0; row < out.shape()[0]; ++row) {
      const int64_t first = (row * heads + head) * run;
      if (non_finite == NonFinite::kExpected && !is_finite(ref, first, first + run)) {
        if (is_finite(out, first, first + run)) difference = kInfinity;
        continue;
      }
      for (int64_t i = first; i < first + run; ++i) {
        const float wanted = ref.at(i);
        const double off = excess(out.at(i), wanted, out.dtype());
        difference += off * off;
        if (std::isfinite(wanted)) norm += double{wanted} * wanted;
      }
    }
    // Kernels may flush denormals, so a head that has decayed to nothing is not held to them.
    constexpr double kFloor = std::numeric_limits<float>::min() / 1e-7;
    errors[head] = std::sqrt(difference) / std::max(std::sqrt(norm), kFloor);
  }
  return errors;
}

double worst_head_error(const Tensor& out, const Tensor& ref) {
  const std::vector<double> errors = head_errors(out, ref);
  return errors.empty() ? 0 : *std::max_element(errors.begin(), errors.end());
}

double base_bound(gdn_device device, gdn_precision precision) {
  if (precision == GDN_PRECISION_FAST) return 2e-2;
  return precision == GDN_PRECISION_PRECISE && device != GDN_DEVICE_CPU ? 1e-4 : 1e-5;
}

std::vector<Verdict> judge(const Case& c, const Result& result, const Tensors& expected,
                           Allowance allowance) {
  double bound = base_bound(result.device, result.precision);
  if (c.tolerance) {
    const bool only_finite = result.precision == GDN_PRECISION_FAST;
    bound = std::max(bound, only_finite ? std::numeric_limits<double>::max() : *c.tolerance);
  }
  const std::vector<double> memory =
      allowance == Allowance::kPerToken ? memories(c) : std::vector<double>(c.sizes().value_heads);

  const NonFinite non_finite = non_finite_in(c);
  std::vector<Verdict> verdicts;
  for (const std::string& name : output_names()) {
    if (result.outputs.count(name) == 0 || expected.count(name) == 0) continue;
    const std::vector<double> errors = errors_of(name, result[name], expected, non_finite);
    const bool copied = name.find("history") != std::string::npos;
    const double least = is_gradient(name) ? std::max(bound, kGradientBound) : bound;
    Verdict worst{name, 0, 0, least};
    for (int64_t head = 0; head < std::ssize(errors); ++head) {
      // The gradients of q and k sum over value heads, so each gets the longest memory of any.
      const double tokens = copied              ? 0
                            : is_gradient(name) ? *std::max_element(memory.begin(), memory.end())
                                                : memory[head];
      const double limit = least + kErrorPerToken * tokens;
      if (errors[head] / limit > worst.error / worst.bound)
        worst = {name, head, errors[head], limit};
    }
    verdicts.push_back(worst);
  }
  return verdicts;
}

}  // namespace harness
