#pragma once

#include "core/kernel.hpp"

struct gdn_plan {
  struct Choice {
    const gdn::Kernel* kernel = nullptr;
    const char* reason = "";
  };

  gdn::Options options;
  const gdn::Backend* backend = nullptr;
  gdn::Dispatch dispatch;
  Choice chunked;    // for the lengths that `dispatch` chunks
  Choice unchunked;  // for the others

  [[nodiscard]] bool on_cpu() const { return backend->device == GDN_DEVICE_CPU; }
};
