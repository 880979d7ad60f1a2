// The loaded ggml. The adapter links to it, while the preload library has to look it up.
#pragma once

#include <gdnkit/gdn_ggml_types.h>

#include <string>

#include "tensor.hpp"

struct ggml_context;

namespace gdn::ggml {

// Serves both generations of ggml_gated_delta_net: the older ignores a trailing argument.
using NativeOp = ggml_tensor* (*)(ggml_context*, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                  ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state,
                                  int64_t slots);

// What a custom node runs on each worker.
using Compute = void (*)(ggml_tensor* node, int share, int shares, void* user_data);
constexpr int kEveryWorker = -1;

struct InitParams {
  size_t bytes;
  void* memory;
  bool no_alloc;
};

struct Library {
  const char* (*version)();
  ggml_context* (*init)(InitParams);
  void (*free)(ggml_context*);
  ggml_tensor* (*new_tensor_4d)(ggml_context*, int32_t type, int64_t, int64_t, int64_t, int64_t);
  ggml_tensor* (*custom_4d)(ggml_context*, int32_t type, int64_t, int64_t, int64_t, int64_t,
                            ggml_tensor** sources, int count, Compute, int tasks, void* user_data);
  NativeOp gated_delta_net;
};

// A small ggml context.
class Scratch {
 public:
  explicit Scratch(const Library& library, bool holds_data = true)
      : library_(library), context_(library.init({size_t{1} << 22, nullptr, !holds_data})) {}
  ~Scratch() { library_.free(context_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] ggml_context* context() const { return context_; }
  [[nodiscard]] Tensor tensor(int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3,
                              int32_t type = kF32) const {
    return library_.new_tensor_4d(context_, type, ne0, ne1, ne2, ne3);
  }

 private:
  const Library& library_;
  ggml_context* context_;
};

// The form of the library's own op, found by trying it. Throws if it is none of upstream's.
gdn_ggml_form native_form(const Library& library);

// What tells that form from the other, for a message.
std::string how_it_takes_k(gdn_ggml_form form);

// Before 0.12 the op wrote only the final state.
bool has_snapshots(const Library& library, gdn_ggml_form form);

}  // namespace gdn::ggml
