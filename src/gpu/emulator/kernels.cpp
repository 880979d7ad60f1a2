// The GPU kernels on the host, once for each architecture's fragment layout.
#include "gpu/arch/cdna.hpp"
#include "gpu/arch/nvidia.hpp"
#include "gpu/arch/rdna3.hpp"
#include "gpu/arch/rdna4.hpp"
#include "gpu/backend.hpp"
#include "gpu/emulator/machine.hpp"

namespace gdn::gpu::emulator {
namespace {

template <class Kernel, class Arch>
void entry(const void* arguments, const Block& block) {
  run_kernel<Kernel, Arch>(*static_cast<const typename Kernel::Arguments*>(arguments), block);
}

// Few multiprocessors and a low limit on a grid let small tests reach every shape of launch.
template <class Arch, int kSharedKib>
struct Runtime {
  static constexpr gdn_device kDevice = GDN_DEVICE_EMULATOR;

  static const char* current_device(DeviceTraits& traits) {
    traits = {Arch::kLanes, 8, kSharedKib << 10, 1000, true, Arch::kOutputWarps};
    return nullptr;
  }

  template <class Kernel>
  static const char* launch(const DeviceTraits& device, const typename Kernel::Arguments& arguments,
                            const Grid& grid, int64_t first, void* /*stream*/) {
    using ArchIfUsed = std::conditional_t<PlainKernel<Kernel>, void, Arch>;
    return run_grid(device, grid, Kernel::kMaxThreads,
                    {entry<Kernel, ArchIfUsed>, &arguments, first});
  }
};

using OnNvidia = GpuBackend<Runtime<Nvidia, 227>>;
using OnCdna = GpuBackend<Runtime<Cdna, 64>>;
using OnRdna3 = GpuBackend<Runtime<Rdna3, 64>>;
using OnRdna4 = GpuBackend<Runtime<Rdna4, 64>>;

constexpr Kernel kKernels[] = {
    OnNvidia::chunked("emulator-nvidia-chunked"), OnNvidia::recurrent("emulator-nvidia-recurrent"),
    OnCdna::chunked("emulator-cdna-chunked"),     OnCdna::recurrent("emulator-cdna-recurrent"),
    OnRdna3::chunked("emulator-rdna3-chunked"),   OnRdna3::recurrent("emulator-rdna3-recurrent"),
    OnRdna4::chunked("emulator-rdna4-chunked"),   OnRdna4::recurrent("emulator-rdna4-recurrent"),
};

}  // namespace
}  // namespace gdn::gpu::emulator

std::span<const gdn::Kernel> gdn::emulator_kernels() { return gpu::emulator::kKernels; }
