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

// Applies the gated norm to `o` if the plan has one, and stores it.
void store_output(const Problem& problem, Place place, double* o);

}  // namespace gdn::reference
