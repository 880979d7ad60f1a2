// What a Runtime's kernels declare to the registry.
#pragma once

#include "gpu/launcher.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <class Runtime>
class GpuBackend {
  static const char* why_unavailable() {
    DeviceTraits device;
    return Runtime::current_device(device);
  }

  // An estimate from instruction counts. It keeps a draft tree of 16 on the chunked kernel, which
  // does not have to replay each branch's ancestors.
  static int64_t chunked_from(const Options& /*options*/) { return 12; }

  static size_t workspace_bytes(const Options& options, Dispatch dispatch,
                                const gdn_limits& limits) {
    return Workspace(nullptr, options, dispatch, limits).bytes();
  }

  static const char* why_not_chunked(const Options& options) {
    if (options.precision == GDN_PRECISION_REPRODUCIBLE) {
      return "reproducible needs the same arithmetic for every token, wherever a chunk starts";
    }
    if (options.key_dim > kMaxChunkedKeyDim) return "the chunked kernel takes key_dim up to 128";
    DeviceTraits device;
    if (const char* error = Runtime::current_device(device)) return error;
    if (!device.has_matrix_units) {
      return "this GPU, or the code built for it, has no bf16 matrix instructions";
    }
    return nullptr;
  }

  static const char* serves_every_plan(const Options& /*options*/) { return nullptr; }

  static constexpr Backend kBackend = {Runtime::kDevice, why_unavailable, chunked_from,
                                       nullptr,          nullptr,         Launcher<Runtime>::launch,
                                       workspace_bytes};

 public:
  static constexpr Kernel chunked(const char* name) {
    return {name, Algorithm::kChunked, &kBackend, why_not_chunked};
  }

  static constexpr Kernel recurrent(const char* name) {
    return {name, Algorithm::kRecurrent, &kBackend, serves_every_plan};
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
