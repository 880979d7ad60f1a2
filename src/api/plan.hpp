#pragma once

#include "api/dispatch.hpp"

struct gdn_plan {
  gdn::Options options;
  gdn::GpuTuning tuning;
  const gdn::Backend* backend = nullptr;       // on a GPU, that of every kernel below
  gdn::Route routes[gdn::kOperationCount][2];  // on chains, and on trees
  size_t scratch_bytes[2] = {};  // on a CPU, the most that a share needs: without drafts, and with
  // On a GPU, the chunked lengths that start soonest, whose workspace serves every route.
  gdn::Lengths most_chunked = gdn::kNoLengths;

  [[nodiscard]] bool on_cpu() const { return backend->device == GDN_DEVICE_CPU; }

  [[nodiscard]] const gdn::Route& route(gdn_operation operation, bool trees) const {
    return routes[operation][trees ? 1 : 0];
  }

  // On a CPU.
  [[nodiscard]] const gdn::BackwardCode& backward() const {
    return *route(GDN_OPERATION_BACKWARD, false).choices().front().kernel->backward;
  }
};

namespace gdn {

gdn_status check_served(const gdn_plan& plan, const Operation& operation);

}  // namespace gdn
