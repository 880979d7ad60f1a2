// The kernels on NVIDIA GPUs, through the CUDA runtime.
#include <cuda_runtime_api.h>

#include "gpu/arch/nvidia.hpp"
#include "gpu/backend.hpp"

namespace gdn::gpu::cuda {

#if __CUDA_ARCH__ >= 800
using NativeArch = Nvidia;
#else
using NativeArch = void;
#endif

// Turing rounds to bf16 in software, and the code for Blackwell also takes more registers.
#if __CUDA_ARCH__ < 800 || __CUDA_ARCH__ >= 1000
constexpr int kBlocksGivenUp = 1;
#else
constexpr int kBlocksGivenUp = 0;
#endif

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads,
                                  greater(Kernel::kMinBlocks - kBlocksGivenUp, 1))
    entry(const __grid_constant__ typename Kernel::Arguments arguments, int64_t first_block) {
  extern __shared__ __align__(128) unsigned char shared[];
  __builtin_assume(threadIdx.x < Kernel::kMaxThreads);
  const Block block = {first_block + blockIdx.x, static_cast<int>(threadIdx.x),
                       static_cast<int>(blockDim.x), reinterpret_cast<std::byte*>(shared)};
  run_kernel<Kernel, NativeArch>(arguments, block);
}

namespace {

const char* text_of(cudaError_t error) {
  if (error == cudaSuccess) return nullptr;
  cudaGetLastError();  // it has been reported, and must not surface in a later call
  if (error == cudaErrorInsufficientDriver) {
    return "no NVIDIA driver is installed, or it is older than this build's CUDA runtime";
  }
  if (error == cudaErrorNoKernelImageForDevice) {
    return "this build has no code for the GPU; add it to GDNKIT_CUDA_ARCHITECTURES";
  }
  return cudaGetErrorString(error);
}

cudaError_t describe(int device, DeviceTraits& traits) {
  cudaFuncAttributes kernel;
  cudaError_t error = cudaFuncGetAttributes(&kernel, entry<CheckKernel>);
  if (error != cudaSuccess) return error;
  // By the code that was loaded: sm_75 code has no chunked kernel, whatever GPU it runs on.
  traits = {Nvidia::kLanes, 0, 0, INT32_MAX, kernel.ptxVersion >= 80, Nvidia::kOutputWarps};
  error = cudaDeviceGetAttribute(&traits.multiprocessors, cudaDevAttrMultiProcessorCount, device);
  if (error != cudaSuccess) return error;
  return cudaDeviceGetAttribute(&traits.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                device);
}

struct Runtime {
  static constexpr gdn_device kDevice = GDN_DEVICE_CUDA;

  static const char* current_device(DeviceTraits& traits) {
    thread_local int known_device = -1;
    thread_local DeviceTraits known;
    int device = -1;
    cudaError_t error = cudaGetDevice(&device);
    if (error == cudaSuccess && device != known_device) error = describe(device, known);
    known_device = error == cudaSuccess ? device : -1;
    traits = known;
    return text_of(error);
  }

  template <class Kernel>
  static const char* launch(const DeviceTraits& device, const typename Kernel::Arguments& given,
                            const Grid& grid, int64_t first_block, void* stream) {
    const auto* function = reinterpret_cast<const void*>(entry<Kernel>);
    if (grid.shared_bytes > 48 << 10) {
      // Always the device's limit, so that threads with different needs cannot undo each other.
      const cudaError_t error = cudaFuncSetAttribute(
          function, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes);
      if (error != cudaSuccess) return text_of(error);
    }
    void* arguments[] = {const_cast<typename Kernel::Arguments*>(&given), &first_block};
    return text_of(cudaLaunchKernel(function, dim3(grid.blocks), dim3(grid.threads), arguments,
                                    grid.shared_bytes, static_cast<cudaStream_t>(stream)));
  }
};

constexpr Kernel kKernels[] = {GpuBackend<Runtime>::chunked("cuda-chunked"),
                               GpuBackend<Runtime>::recurrent("cuda-recurrent")};

}  // namespace
}  // namespace gdn::gpu::cuda

std::span<const gdn::Kernel> gdn::cuda_kernels() { return gpu::cuda::kKernels; }
