#include "reference/pointwise.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/elements.hpp"

namespace gdn::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }

double sum_of_squares(const double* x, int count) {
  return std::inner_product(x, x + count, x, 0.0);
}

Head head_at(const Tensor& tensor, Place place) {
  return {tensor, place.token, place.head, place.sequence};
}

double rate_of(const Problem& problem, int head) {
  return std::exp(Head(problem.A_log, 0, head).get());
}

double biased_gate(const Problem& problem, Place place, int channel) {
  const double g = head_at(problem.g, place).get(channel);
  return problem.dt_bias ? g + Head(problem.dt_bias, 0, place.head).get(channel) : g;
}

double log_decay(const Problem& problem, Place place, int channel) {
  if (!problem.g) return 0;
  const double x = biased_gate(problem, place, channel);
  if (problem.options.gate == GDN_GATE_LOG) return x;
  const double rate = rate_of(problem, place.head);
  if (problem.options.gate == GDN_GATE_SOFTPLUS) return -rate * softplus(x);
  return problem.options.gate_bound * sigmoid(rate * x);
}

double length_of(const double* x, const Options& options) {
  return std::sqrt(sum_of_squares(x, options.key_dim) + options.l2norm_eps);
}

}  // namespace

double activate(gdn_activation activation, double x) {
  if (activation == GDN_ACTIVATION_NONE) return x;
  return activation == GDN_ACTIVATION_SILU ? x * sigmoid(x) : sigmoid(x);
}

void l2_normalize(double* x, const Options& options) {
  double norm = length_of(x, options);
  if (norm < options.l2norm_floor) norm = options.l2norm_floor;
  for (int i = 0; i < options.key_dim; ++i) x[i] /= norm;
}

double beta_at(const Problem& problem, Place place) {
  const double beta = head_at(problem.beta, place).get();
  if (problem.options.beta_form == GDN_BETA_FORM_GIVEN) return beta;
  return problem.options.beta_form == GDN_BETA_FORM_SIGMOID ? sigmoid(beta) : 2 * sigmoid(beta);
}

void decays_at(const Problem& problem, Place place, double* decays) {
  for (int i = 0; i < problem.options.key_dim; ++i) {
    decays[i] = i < problem.options.gate_dim() ? std::exp(log_decay(problem, place, i)) : decays[0];
  }
}

void l2_normalize_backward(const double* x, const Options& options, double* gradient) {
  const double norm = length_of(x, options);
  const bool floored = norm < options.l2norm_floor;
  const double along = std::inner_product(x, x + options.key_dim, gradient, 0.0) / (norm * norm);
  for (int i = 0; i < options.key_dim; ++i) {
    gradient[i] =
        floored ? gradient[i] / options.l2norm_floor : (gradient[i] - along * x[i]) / norm;
  }
}

double beta_slope(const Problem& problem, Place place) {
  if (problem.options.beta_form == GDN_BETA_FORM_GIVEN) return 1;
  return beta_at(problem, place) * sigmoid(-head_at(problem.beta, place).get());
}

GateSlopes gate_slopes(const Problem& problem, Place place, int channel) {
  if (problem.options.gate == GDN_GATE_LOG) return {1, 0};
  const double x = biased_gate(problem, place, channel);
  const double rate = rate_of(problem, place.head);
  const double value = log_decay(problem, place, channel);
  if (problem.options.gate == GDN_GATE_SOFTPLUS) return {-rate * sigmoid(x), value};
  const double slope = value * sigmoid(-rate * x) * rate;
  return {slope, slope == 0 ? 0 : slope * x};
}

void store_output(const Problem& problem, Place place, double* o) {
  const Options& options = problem.options;
  const int count = options.value_dim;
  if (options.gated_norm) {
    const double rms = std::sqrt(sum_of_squares(o, count) / count + options.norm_eps);
    const Head weight(problem.norm_weight, 0, place.head);
    const Head z = head_at(problem.z, place);
    for (int j = 0; j < count; ++j) {
      o[j] = o[j] / rms * weight.get(j) * activate(options.norm_activation, z.get(j));
    }
  }
  head_at(problem.o, place).set_channels(o, count);
}

}  // namespace gdn::reference
