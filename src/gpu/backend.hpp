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

  static int64_t chunked_from(const Options& /*options*/, const GpuTuning& tuning) {
    return tuning.chunked_from;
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

  static constexpr Backend kBackend = {Runtime::kDevice, why_unavailable, Workspace::bytes,
                                       Launcher<Runtime>::launch};

 public:
  // The chunk form needs all of a token's ancestors in its chunk or on one chain before it.
  static constexpr Kernel chunked(const char* name) {
    return {.name = name,
            .algorithm = Algorithm::kChunked,
            .backend = &kBackend,
            .operations = kRun | kVerify,
            .why_unsupported = why_not_chunked,
            .faster_from = chunked_from,
            .largest_tree = kChunk};
  }

  static constexpr Kernel recurrent(const char* name) {
    return {name, Algorithm::kRecurrent, &kBackend,
            kRun | kVerify | kCommit | kConvolve | kNormalize | kCopyStates};
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
