// Puts kernels on a stream, in the same way on every platform. A Runtime provides:
//
//   kDevice                                                 its gdn_device
//   current_device(traits)                                  describes the calling thread's device
//   launch<Kernel>(traits, arguments, grid, first, stream)  numbers the grid's blocks from `first`
//
// The functions return null or an error's text. A Kernel has its Arguments, kMaxThreads, kMinBlocks
// and `run`.
#pragma once

#include <type_traits>

#include "gpu/heads.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Kernels that use the matrix units take the architecture as a template argument.
template <class Kernel>
concept PlainKernel = requires(const typename Kernel::Arguments& arguments, const Block& block) {
  Kernel::run(arguments, block);
};

// An Arch of void stands for a GPU without such units, on which they are never launched.
template <class Kernel, class Arch>
GDN_DEVICE void run_kernel(const typename Kernel::Arguments& arguments, const Block& block) {
  static_assert(sizeof arguments + 2 * sizeof(int64_t) <= 4096,
                "the limit on a kernel's arguments");
  if constexpr (PlainKernel<Kernel>) {
    Kernel::run(arguments, block);
  } else if constexpr (!std::is_void_v<Arch>) {
    Kernel::template run<Arch>(arguments, block);
  }
}

// After an error it launches nothing more.
template <class Runtime>
struct Queue {
  void* stream;
  DeviceTraits device = {};
  const char* error = Runtime::current_device(device);

  template <class Kernel>
  void run(const typename Kernel::Arguments& arguments, const Grid& grid) {
    for (int64_t first = 0; first < grid.blocks && error == nullptr; first += device.max_blocks) {
      Grid piece = grid;
      piece.blocks = lesser(device.max_blocks, grid.blocks - first);
      error = Runtime::template launch<Kernel>(device, arguments, piece, first, stream);
    }
  }

  template <template <int> class Kernel>
  void run(const typename Kernel<kAnyDim>::Arguments& arguments, const Grid& grid) {
    arguments.suits_fixed_heads() ? run<Kernel<kFixedDim>>(arguments, grid)
                                  : run<Kernel<kAnyDim>>(arguments, grid);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
