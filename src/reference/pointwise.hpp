// The parts of the layer that look at one token and head at a time.
#pragma once

#include "core/problem.hpp"

namespace gdn::reference {

// A head of one token, which is counted through the batch.
struct Place {
  int64_t sequence;
  int64_t token;
  int head;
};

double activate(gdn_activation activation, double x);

void l2_normalize(double* x, const Options& options);

double beta_at(const Problem& problem, Place place);

// exp(g) for each of the K rows of the state.
void decays_at(const Problem& problem, Place place, double* decays);

// Turns the gradient of what l2_normalize makes of `x` into that of `x`.
void l2_normalize_backward(const double* x, const Options& options, double* gradient);

// The derivative of beta_at by the given beta.
double beta_slope(const Problem& problem, Place place);

// The derivatives of the logarithm of one channel's decay. That by dt_bias equals that by g.
struct GateSlopes {
  double g, A_log;
};
GateSlopes gate_slopes(const Problem& problem, Place place, int channel);

// Applies the gated norm to `o` if the plan has one, and stores it.
void store_output(const Problem& problem, Place place, double* o);

}  // namespace gdn::reference
