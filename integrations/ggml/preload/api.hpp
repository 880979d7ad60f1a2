// The public functions of ggml that the preload library calls, without the prefix ggml_.
#pragma once

#include "library.hpp"
#include "symbols.hpp"

struct ggml_backend;
struct ggml_backend_buffer_type;
struct ggml_backend_device;
struct ggml_cgraph;
struct ggml_gallocr;

namespace gdn::ggml {

// Values of enum ggml_backend_dev_type. An accelerator, such as BLAS, works on host memory.
constexpr int kCpuDevice = 0, kAcceleratorDevice = 3;

struct Api {
  explicit Api(const void* call_site) : symbols(call_site) {}

  Symbols symbols;
  Library library{symbols["ggml_version"],   symbols["ggml_init"],
                  symbols["ggml_free"],      symbols["ggml_new_tensor_4d"],
                  symbols["ggml_custom_4d"], symbols["ggml_gated_delta_net"]};

#define GDN_FIND(Result, name, ...) Result (*name)(__VA_ARGS__) = symbols["ggml_" #name]
  GDN_FIND(size_t, tensor_overhead);
  GDN_FIND(const char*, get_name, const ggml_tensor*);
  GDN_FIND(ggml_tensor*, set_name, ggml_tensor*, const char*);
  GDN_FIND(void, set_output, ggml_tensor*);
  GDN_FIND(const char*, op_desc, const ggml_tensor*);
  GDN_FIND(ggml_tensor*, sqr, ggml_context*, ggml_tensor*);
  GDN_FIND(ggml_tensor*, sqrt, ggml_context*, ggml_tensor*);
  GDN_FIND(ggml_tensor*, view_1d, ggml_context*, ggml_tensor*, int64_t count, size_t offset);

  GDN_FIND(ggml_cgraph*, new_graph, ggml_context*);
  GDN_FIND(void, build_forward_expand, ggml_cgraph*, ggml_tensor*);
  GDN_FIND(int, graph_n_nodes, ggml_cgraph*);
  GDN_FIND(ggml_tensor*, graph_node, ggml_cgraph*, int);
  GDN_FIND(ggml_gallocr*, gallocr_new, ggml_backend_buffer_type*);
  GDN_FIND(bool, gallocr_alloc_graph, ggml_gallocr*, ggml_cgraph*);
  GDN_FIND(void, gallocr_free, ggml_gallocr*);

  GDN_FIND(ggml_backend*, backend_init_by_type, int type, const char* parameters);
  GDN_FIND(int, backend_graph_compute, ggml_backend*, ggml_cgraph*);
  GDN_FIND(void, backend_free, ggml_backend*);
  GDN_FIND(size_t, backend_dev_count);
  GDN_FIND(ggml_backend_device*, backend_dev_get, size_t);
  GDN_FIND(int, backend_dev_type, ggml_backend_device*);
  GDN_FIND(const char*, backend_dev_name, ggml_backend_device*);
  GDN_FIND(ggml_backend_buffer_type*, backend_cpu_buffer_type);
  GDN_FIND(ggml_backend_buffer*, backend_cpu_buffer_from_ptr, void*, size_t);
  GDN_FIND(int, backend_tensor_alloc, ggml_backend_buffer*, ggml_tensor*, void*);
  GDN_FIND(void, backend_buffer_free, ggml_backend_buffer*);
  GDN_FIND(bool, backend_buffer_is_host, ggml_backend_buffer*);
  GDN_FIND(ggml_backend_buffer_type*, backend_buffer_get_type, ggml_backend_buffer*);
  GDN_FIND(ggml_backend_device*, backend_buft_get_device, ggml_backend_buffer_type*);
#undef GDN_FIND
};

}  // namespace gdn::ggml
