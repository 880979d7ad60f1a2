#pragma once

#include "core/journal.hpp"
#include "gpu/check/self_check.hpp"
#include "gpu/inputs.hpp"
#include "gpu/recurrent/token_pass.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct RecurrentArguments {
  Source source;
  SelfCheck check;
  Lengths chunked;
  TokenPass tokens;
  Tensor state_in, state_out;
  Tensor kept;           // as in RecurrentRoom
  Tensor o;              // before any norm
  int64_t first_output;  // the token in its first row

  Parents parents;
  TreeOrders orders;
  int fork_levels;
  SnapshotList snapshot_list;
  SnapshotLinks links;
  Tensor snapshots;
  Journal journal;  // if this is a verify

  [[nodiscard]] bool suits_fixed_heads() const {
    const Options& options = source.options;
    return has_fixed_heads(options) && source.has_packed_rows() && has_packed_rows(o) &&
           has_packed_states(state_in, options) && has_packed_states(state_out, options) &&
           has_packed_states(snapshots, options);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
