// Runs a kernel on the host, with one fiber for each GPU thread.
//
// It is as unhelpful as a GPU may be. Blocks, warps and lanes run in an order that changes from
// launch to launch, and a warp runs alone until its next barrier. Shared memory starts as NaN and
// ends at a guard page. An asynchronous copy spoils its target at once and lands only when awaited.
#pragma once

#include <functional>
#include <span>

#include "gpu/basics.hpp"

namespace gdn::gpu::emulator {

struct KernelCall {
  void (*function)(const void* arguments, const Block&);
  const void* arguments;
  int64_t first_block;
};

// Returns null, or what a GPU would have objected to.
const char* run_grid(const DeviceTraits& device, const Grid& grid, int max_threads,
                     const KernelCall& kernel);

// An instruction that `lanes` neighbouring threads execute together, given each one's operands.
using Instruction = void (*)(std::span<void* const> operands);
void execute_together(Instruction instruction, int lanes, void* operands);

// The kernels that the calling thread has launched. A grid that is cut into pieces counts once.
// With GDNKIT_EMULATOR_FAULT=N the Nth fails, and so do all after it, as after a GPU's bad address.
int64_t launch_count();

int warp_lanes();
bool is_in_shared_memory(const void* address, size_t bytes);

// For tests, on the calling thread: the barriers for which it returns false do nothing.
using BarrierFilter = std::function<bool(const char* file, int line)>;
void filter_barriers(BarrierFilter filter);

}  // namespace gdn::gpu::emulator
