// What a fork of ggml's CUDA or HIP back end writes. It is only compiled.
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
using cudaStream_t = hipStream_t;
#endif

#include <gdnkit/gdn_ggml.cuh>

gdn_status plain(ggml_tensor* dst, cudaStream_t stream, char* pool) {
  return gdnkit::launch_ggml_op(dst, stream, [&](size_t) { return pool; });
}

gdn_status tree(ggml_tensor* dst, cudaStream_t stream, char* pool, int32_t* status_word) {
  gdnkit::GgmlLaunch launch;
  launch.form = GDN_GGML_PER_TOKEN;
  launch.status_word = status_word;
  const auto allocate = [&](size_t) { return pool; };
  return gdnkit::launch_ggml_op(dst, stream, allocate, launch);
}
