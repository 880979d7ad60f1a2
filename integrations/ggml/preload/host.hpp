// The ggml of the program that the library was preloaded into.
#pragma once

#include <ggml-backend.h>

#include <string>

#include "library.hpp"

namespace gdn::ggml {

// Found at run time, because linking would load our copy of ggml into every process, ahead of the
// program's own, and because Python loads ggml late and privately.
class Host {
 public:
  // `caller` is an address in the code that called the op.
  explicit Host(const void* caller);

  [[nodiscard]] const Library& library() const { return library_; }

  // Throws unless this ggml is one that gdnkit can stand in for.
  void check_compatible() const;

  // The name of a GPU that ggml has found, or "".
  [[nodiscard]] std::string gpu() const;

  // Whether the nearest allocated tensors that `t` is computed from, which are its layer's weights
  // or cache, lie in a device's memory.
  [[nodiscard]] bool comes_from_device(const ggml_tensor* t) const;

 private:
  template <class Function>
  Function find(const char* name);

  void check_same_results() const;
  [[nodiscard]] bool is_on_device(const ggml_tensor& t) const;

  void* caller_;
  std::string missing_;

#define GDN_FIND(name) decltype(&ggml_##name) name##_ = find<decltype(&ggml_##name)>("ggml_" #name)
  GDN_FIND(version);
  GDN_FIND(init);
  GDN_FIND(free);
  GDN_FIND(new_tensor_4d);
  GDN_FIND(get_name);
  GDN_FIND(custom_4d);
  GDN_FIND(new_graph);
  GDN_FIND(build_forward_expand);
  GDN_FIND(backend_init_by_type);
  GDN_FIND(backend_graph_compute);
  GDN_FIND(backend_free);
  GDN_FIND(backend_dev_count);
  GDN_FIND(backend_dev_get);
  GDN_FIND(backend_dev_type);
  GDN_FIND(backend_dev_name);
  GDN_FIND(backend_buffer_is_host);
  GDN_FIND(backend_buffer_get_type);
  GDN_FIND(backend_buft_get_device);
#undef GDN_FIND

  Library library_;
};

}  // namespace gdn::ggml
