#pragma once

// The problem description is read by GPU kernels too.
#if defined(__CUDACC__) || defined(__HIP__)
#define GDN_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define GDN_HOST_DEVICE
#endif
