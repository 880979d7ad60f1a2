// How the caller's workspace is laid out.
#pragma once

#include "api/plan.hpp"
#include "api/slots.hpp"

namespace gdn {

// On a CPU each share has a slice: the backend's scratch, then room to check the call's indices.
// A GPU has one slice, which is all the backend's.
class WorkspaceLayout {
 public:
  struct Slice {
    std::byte* scratch;
    SlotUse* slot_uses;
    int64_t* snapshot_order;
  };

  // The limits have been checked, and their `threads` is the number of shares.
  WorkspaceLayout(const gdn_plan& plan, const gdn_limits& limits);

  // With room to align any pointer.
  [[nodiscard]] uint64_t bytes() const { return slices_ * slice_bytes_ + kAlignment - 1; }

  [[nodiscard]] Slice slice(void* workspace, int share) const;

 private:
  static constexpr uint64_t kAlignment = 256;

  uint64_t slices_ = 1;
  uint64_t slot_uses_at_ = 0;
  uint64_t snapshot_order_at_ = 0;
  uint64_t slice_bytes_ = 0;
};

}  // namespace gdn
