#include "host.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>

#include "node.hpp"

namespace gdn::ggml {
namespace {

// Never closed, so that what we find through it stays loaded.
void* library_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

void compute_nothing(ggml_tensor* /*node*/, int /*share*/, int /*shares*/, void* /*recipe*/) {}

}  // namespace

// In the dynamic linker's order: the global scope, then the caller's own dependencies.
template <class Function>
Function Host::find(const char* name) {
  void* address = dlsym(RTLD_NEXT, name);
  if (address == nullptr && caller_ != nullptr) address = dlsym(caller_, name);
  if (address == nullptr && missing_.empty()) missing_ = name;
  return reinterpret_cast<Function>(address);
}

Host::Host(const void* caller)
    : caller_(library_at(caller)),
      library_{version_,
               init_,
               free_,
               new_tensor_4d_,
               get_name_,
               custom_4d_,
               find<NativeOp>("ggml_gated_delta_net")} {}

void Host::check_compatible() const {
  if (!missing_.empty()) throw gdnkit::Error(GDN_UNSUPPORTED, "the program has no " + missing_);
  check_tensor_layout(library_);
  check_generation(library_);
  check_same_results();
}

// A signature does not show the order of heads, state axes or snapshots, so run both ops once.
void Host::check_same_results() const {
  constexpr Shape kShape{4, 2, 4, 2, 2, false};
  const int64_t slots = has_snapshots(library_) ? 2 : 1;
  const auto [dim, key_heads, heads, tokens, sequences, per_channel] = kShape;
  const Scratch scratch(library_);
  float phase = 0;
  const auto filled = [&](int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    ggml_tensor* t = scratch.tensor(ne0, ne1, ne2, ne3);
    std::generate_n(static_cast<float*>(t->data), ne0 * ne1 * ne2 * ne3,
                    [&] { return 0.5F * std::sin(++phase); });
    return t;
  };
  const Sources in = {filled(dim, key_heads, tokens, sequences),
                      filled(dim, key_heads, tokens, sequences),
                      filled(dim, heads, tokens, sequences),
                      filled(1, heads, tokens, sequences),
                      filled(1, heads, tokens, sequences),
                      GDN_GGML_TAKES_K ? filled(dim, dim, heads, sequences)
                                       : filled(kShape.state_size(), slots, sequences, 1)};

  const ggml_tensor* ours =
      add_node(library_, scratch.context(), in, GDN_GGML_NATIVE_FORM, slots, compute_nothing);
  compute_share(*ours, recipe_for(kShape, GDN_GGML_NATIVE_FORM, {}), 0, 1);

  ggml_tensor* theirs = library_.gated_delta_net(scratch.context(), in[kQ], in[kK], in[kV], in[kG],
                                                 in[kBeta], in[kState], slots);
  ggml_cgraph* graph = new_graph_(scratch.context());
  build_forward_expand_(graph, theirs);
  ggml_backend_t cpu = backend_init_by_type_(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
  const bool ran = cpu != nullptr && backend_graph_compute_(cpu, graph) == GGML_STATUS_SUCCESS;
  backend_free_(cpu);
  if (!ran) throw gdnkit::Error(GDN_UNSUPPORTED, "ggml has no CPU back end");

  const auto* expected = static_cast<const float*>(theirs->data);
  const auto* found = static_cast<const float*>(ours->data);
  if (!std::equal(expected, expected + theirs->ne[0] * theirs->ne[1], found,
                  found + ours->ne[0] * ours->ne[1],
                  [](float a, float b) { return std::abs(a - b) < 1e-4F; })) {
    throw gdnkit::Error(GDN_UNSUPPORTED, std::string("ggml_gated_delta_net of the loaded ggml ") +
                                             version_() + " gives other results than gdnkit");
  }
}

std::string Host::gpu() const {
  for (size_t i = 0; i < backend_dev_count_(); ++i) {
    ggml_backend_dev_t device = backend_dev_get_(i);
    const auto type = backend_dev_type_(device);
    if (type != GGML_BACKEND_DEVICE_TYPE_CPU && type != GGML_BACKEND_DEVICE_TYPE_ACCEL) {
      return backend_dev_name_(device);
    }
  }
  return "";
}

// The CPU's own buffers of repacked weights do not count as host memory.
bool Host::is_on_device(const ggml_tensor& t) const {
  if (backend_buffer_is_host_(t.buffer)) return false;
  ggml_backend_dev_t device = backend_buft_get_device_(backend_buffer_get_type_(t.buffer));
  return device == nullptr || backend_dev_type_(device) != GGML_BACKEND_DEVICE_TYPE_CPU;
}

bool Host::comes_from_device(const ggml_tensor* t) const {
  if (t != nullptr && t->buffer != nullptr) return is_on_device(*t);
  for (; t != nullptr; t = t->src[0]) {
    bool allocated = false;
    for (const ggml_tensor* source : t->src) {
      if (source == nullptr || source->buffer == nullptr) continue;
      if (is_on_device(*source)) return true;
      allocated = true;
    }
    if (allocated) break;
  }
  return false;
}

}  // namespace gdn::ggml
