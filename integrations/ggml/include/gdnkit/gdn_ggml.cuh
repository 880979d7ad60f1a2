// The launcher for ggml's CUDA and HIP back ends. Include it after the runtime's header.
#pragma once

#include <gdnkit/gdn_ggml.h>

namespace gdnkit {
namespace ggml_detail {

// A kernel rather than a copy from the host, so that a captured graph holds no host pointer.
static __global__ void write_positions_kernel(int64_t* to, gdn_ggml_positions positions) {
  for (int64_t m = threadIdx.x; m < positions.count; m += blockDim.x) {
    to[m] = GDN_GGML_POSITION(positions, m);
  }
}

#ifdef __HIPCC__
using Stream = hipStream_t;
constexpr gdn_device kDevice = GDN_DEVICE_HIP;
static inline int current_device(int* index) { return hipGetDevice(index); }
static inline int launch_error() { return hipGetLastError(); }
#else
using Stream = cudaStream_t;
constexpr gdn_device kDevice = GDN_DEVICE_CUDA;
static inline int current_device(int* index) { return cudaGetDevice(index); }
static inline int launch_error() { return cudaGetLastError(); }
#endif

static inline int write_positions(int64_t* to, gdn_ggml_positions positions, void* stream) {
  write_positions_kernel<<<1, 128, 0, static_cast<Stream>(stream)>>>(to, positions);
  return launch_error();
}

}  // namespace ggml_detail

struct GgmlLaunch : gdn_ggml_launch {
  GgmlLaunch() : gdn_ggml_launch() { gdn_ggml_launch_init(this, sizeof(gdn_ggml_launch)); }
};

// Computes `op` on `stream`. allocate(bytes) returns device memory, as ggml_cuda_pool_alloc does.
// In `launch`, set what should differ from the defaults: form, precision, kernel, status_word or
// cache. On any status but GDN_OK, gdn_ggml_last_error says why.
template <class Allocate>
static gdn_status launch_ggml_op(const ggml_tensor* op, ggml_detail::Stream stream,
                                 Allocate allocate, GgmlLaunch launch = {}) {
  launch.device = ggml_detail::kDevice;
  // Without a device the launch fails too, and with a message.
  if (ggml_detail::current_device(&launch.device_index) != 0) launch.device_index = -1;
  launch.stream = stream;
  launch.allocate = [](void* callable, size_t bytes) -> void* {
    return (*static_cast<Allocate*>(callable))(bytes);
  };
  launch.user_data = &allocate;
  launch.write_positions = ggml_detail::write_positions;
  return gdn_ggml_launch_op(op, &launch);
}

}  // namespace gdnkit
