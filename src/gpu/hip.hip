// The kernels on AMD GPUs, through the HIP runtime.
#include <hip/hip_runtime_api.h>

#include <string_view>

#include "gpu/backend.hpp"
#include "gpu/hip_targets.hpp"

#if defined(GDN_HIP_CDNA)
#include "gpu/arch/cdna.hpp"
using NativeArch = gdn::gpu::hip::Cdna;
#elif defined(GDN_HIP_RDNA3)
#include "gpu/arch/rdna3.hpp"
using NativeArch = gdn::gpu::hip::Rdna3;
#elif defined(GDN_HIP_RDNA4)
#include "gpu/arch/rdna4.hpp"
using NativeArch = gdn::gpu::hip::Rdna4;
#else
using NativeArch = void;
#endif

namespace gdn::gpu::hip {

template <class Kernel>
__attribute__((global, amdgpu_flat_work_group_size(1, Kernel::kMaxThreads))) void entry(
    typename Kernel::Arguments /*arguments*/, int64_t first_block, int threads) {
  // Read where it lies. The compiler copies an argument with so many uses to each thread's stack.
  const auto& arguments =
      *(const typename Kernel::Arguments*)__builtin_amdgcn_kernarg_segment_ptr();
  extern __attribute__((shared, aligned(128))) unsigned char shared[];
  const Block block = {first_block + __builtin_amdgcn_workgroup_id_x(),
                       static_cast<int>(__builtin_amdgcn_workitem_id_x()), threads,
                       reinterpret_cast<std::byte*>(shared)};
  run_kernel<Kernel, NativeArch>(arguments, block);
}

namespace {

const char* text_of(hipError_t error) {
  if (error == hipSuccess) return nullptr;
  static_cast<void>(hipGetLastError());  // it must not surface in the caller's own checks
  return hipGetErrorString(error);
}

const char* describe(int device, DeviceTraits& traits) {
  hipDeviceProp_t properties;
  if (const char* error = text_of(hipGetDeviceProperties(&properties, device))) return error;
  const std::string_view target = target_for(properties.gcnArchName, GDN_HIP_TARGETS);
  // The runtime may abort when asked for a kernel that it has no code for.
  if (target.empty()) {
    return "this build has no code for the GPU; add it to GDNKIT_HIP_ARCHITECTURES";
  }
  // A launch may have 2^32 - 1 threads.
  traits = {properties.warpSize, properties.multiProcessorCount,
            static_cast<int>(properties.sharedMemPerBlock), UINT32_MAX / CheckKernel::kMaxThreads,
            has_matrix_units(target)};
  return nullptr;
}

struct Runtime {
  static constexpr gdn_device kDevice = GDN_DEVICE_HIP;

  static const char* current_device(DeviceTraits& traits) {
    thread_local int known_device = -1;
    thread_local DeviceTraits known;
    int device = -1;
    if (text_of(hipGetDevice(&device)) != nullptr) return "no AMD GPU or driver was found";
    const char* error = device != known_device ? describe(device, known) : nullptr;
    known_device = error == nullptr ? device : -1;
    traits = known;
    return error;
  }

  template <class Kernel>
  static const char* launch(const DeviceTraits& /*device*/, const typename Kernel::Arguments& given,
                            Grid grid, int64_t first_block, void* stream) {
    void* arguments[] = {const_cast<typename Kernel::Arguments*>(&given), &first_block,
                         &grid.threads};
    return text_of(hipLaunchKernel(reinterpret_cast<const void*>(entry<Kernel>), dim3(grid.blocks),
                                   dim3(grid.threads), arguments, grid.shared_bytes,
                                   static_cast<hipStream_t>(stream)));
  }
};

}  // namespace
}  // namespace gdn::gpu::hip

std::span<const gdn::Kernel> gdn::hip_kernels() {
  using Hip = gpu::hip::GpuBackend<gpu::hip::Runtime>;
  static const Kernel kernels[] = {Hip::chunked("hip-chunked"), Hip::recurrent("hip-recurrent")};
  return kernels;
}
