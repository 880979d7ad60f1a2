// The loaded ggml. The adapter links to it, while the preload library has to look it up.
#pragma once

#include <gdnkit/gdn_ggml.h>

namespace gdn::ggml {

// Serves both generations of ggml_gated_delta_net: the older ignores a trailing argument.
using NativeOp = ggml_tensor* (*)(ggml_context*, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                  ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state,
                                  int64_t slots);

struct Library {
  decltype(&ggml_version) version;
  decltype(&ggml_init) init;
  decltype(&ggml_free) free;
  decltype(&ggml_new_tensor_4d) new_tensor_4d;
  decltype(&ggml_get_name) get_name;
  decltype(&ggml_custom_4d) custom_4d;
  NativeOp gated_delta_net;
};

// A ggml context that holds its tensors' data.
class Scratch {
 public:
  explicit Scratch(const Library& library);
  ~Scratch() { library_.free(context_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] ggml_context* context() const { return context_; }
  [[nodiscard]] ggml_tensor* tensor(int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) const {
    return library_.new_tensor_4d(context_, GGML_TYPE_F32, ne0, ne1, ne2, ne3);
  }

 private:
  const Library& library_;
  ggml_context* context_;
};

// Both throw if the library differs from the headers. ggml's headers carry no version, and
// llama.cpp changes between ggml's releases, so they try the library out.
void check_tensor_layout(const Library& library);
void check_generation(const Library& library);

// For a library that has passed those checks. Before 0.12 the op wrote only the final state.
bool has_snapshots(const Library& library);

}  // namespace gdn::ggml
