// The instructions that differ between CUDA, HIP and the emulator. emulator.hpp documents them.
//
// Each platform compiles the kernels into a namespace of its own, GDN_PLATFORM, so that one program
// can hold all three.
#pragma once

#if defined(__CUDACC__)
#include "gpu/platform/cuda.hpp"
#elif defined(__HIP__)
#include "gpu/platform/hip.hpp"
#else
#include "gpu/platform/emulator.hpp"
#endif
