// How the caller's workspace is laid out.
#pragma once

#include "api/plan.hpp"
#include "api/slots.hpp"

namespace gdn {

// On a CPU each share has the kernels' scratch, and each of the caller's threads has room to check
// the call's indices. A backward pass has its memory after those. A GPU has one scratch, which is
// all the backend's.
class WorkspaceLayout {
 public:
  struct Checks {
    SlotUse* slot_uses;
    int64_t* snapshot_order;
  };

  // The limits have been checked, and their `threads` is not 0.
  WorkspaceLayout(const gdn_plan& plan, const gdn_limits& limits);

  // No more than the work can be cut into.
  [[nodiscard]] int shares() const { return shares_; }

  // With room to align any pointer.
  [[nodiscard]] uint64_t bytes() const {
    return shares_ * scratch_bytes_ + threads_ * checks_bytes_ + backward_bytes_ + kAlignment - 1;
  }

  [[nodiscard]] std::byte* scratch(void* workspace, int share) const;
  [[nodiscard]] Checks checks(void* workspace, int thread) const;
  [[nodiscard]] std::byte* backward_memory(void* workspace) const;

 private:
  static constexpr uint64_t kAlignment = 256;

  int shares_ = 1, threads_ = 0;
  uint64_t scratch_bytes_ = 0, checks_bytes_ = 0, backward_bytes_ = 0;
  uint64_t slot_uses_bytes_ = 0;
};

}  // namespace gdn
