#pragma once

// The problem description is read by GPU kernels too.
#if defined(__CUDACC__) || defined(__HIP__)
#define GDN_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define GDN_HOST_DEVICE
#endif

namespace gdn {

// The same address, in a tensor or a table. Unless AMD's compiler is told, it allows for shared
// memory too, with slower instructions.
template <class T>
GDN_HOST_DEVICE T* as_global(T* address) {
#if defined(__HIP_DEVICE_COMPILE__)
  using Global = __attribute__((address_space(1))) T*;
  return (T*)reinterpret_cast<Global>(reinterpret_cast<__UINTPTR_TYPE__>(address));
#else
  return address;
#endif
}

}  // namespace gdn
