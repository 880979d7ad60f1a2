// One head's state, as [K][V] doubles, on its way out of a slot and into one.
#pragma once

#include <array>

#include "core/compact.hpp"

namespace gdn::reference {

using Vector = std::array<double, GDN_MAX_HEAD_DIM>;

// S <- diag(decay) S + k u^T
struct Update {
  Vector decay, k, u;

  // From the rows of a journal or a log.
  void read(const Options& options, const float* decays, const float* key, const float* update);
  void write(const Options& options, float* decays, float* key, float* update) const;

  void apply(const Options& options, double* state) const;
};

// A slot of -1, or an absent tensor, gives zeros and takes nothing.
void load_state(const Options& options, const Tensor& states, int64_t slot, int head,
                double* state);
void store_state(const Options& options, const Tensor& states, int64_t slot, int head,
                 const double* state);

// The log has room for it.
void append_to_log(const Options& options, const CompactHead& record, const Update& update);

}  // namespace gdn::reference
