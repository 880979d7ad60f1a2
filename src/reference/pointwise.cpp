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

double log_decay(const Problem& problem, Place place, int channel) {
  if (!problem.g) return 0;
  const double g = head_at(problem.g, place).get(channel);
  if (problem.options.gate == GDN_GATE_LOG) return g;
  const double rate = std::exp(Head(problem.A_log, 0, place.head).get());
  const double biased = problem.dt_bias ? g + Head(problem.dt_bias, 0, place.head).get(channel) : g;
  if (problem.options.gate == GDN_GATE_SOFTPLUS) return -rate * softplus(biased);
  return problem.options.gate_bound * sigmoid(rate * biased);
}

}  // namespace

double activate(gdn_activation activation, double x) {
  if (activation == GDN_ACTIVATION_NONE) return x;
  return activation == GDN_ACTIVATION_SILU ? x * sigmoid(x) : sigmoid(x);
}

void l2_normalize(double* x, const Options& options) {
  double norm = std::sqrt(sum_of_squares(x, options.key_dim) + options.l2norm_eps);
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
