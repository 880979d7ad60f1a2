// The functions of ggml that the library replaces under LD_PRELOAD. The op becomes gdnkit's as a
// graph is built, and the layer around it as the graph enters a scheduler. What gdnkit does not
// take stays ggml's, and stderr is told why.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "fusion/fuser.hpp"
#include "node.hpp"
#include "report.hpp"
#include "settings.hpp"

struct ggml_backend_sched;

namespace gdn::ggml {
namespace {

void compute_op(ggml_tensor* node, int share, int shares, void* recipe) {
  try {
    compute_share(node, *static_cast<const Recipe*>(recipe), share, shares);
  } catch (const std::exception& error) {
    fail(error.what());
  }
  if (share == 0) count_computed_node(Tensor(node).source(kV).ne()[2]);
}

class Interposer {
 public:
  Interposer() {
    if (settings_.statistics) std::atexit(print_statistics);
  }

  // The function that ours stands before.
  Symbol replaced(const void* call_site, const char* name) {
    const std::lock_guard lock(mutex_);
    void*& address = replaced_[{call_site, name}];
    if (address == nullptr) address = find_symbol(call_site, name);
    if (address == nullptr) fail(std::string("the program has no ") + name);
    return {address};
  }

  // Null if the op is left to ggml.
  Tensor build(const void* call_site, ggml_context* context, const Sources& in, int64_t slots) {
    const std::lock_guard lock(mutex_);
    const Host* host = host_at(call_site);
    if (host == nullptr) return {};
    if (std::ranges::any_of(in, [&](Tensor t) { return host->comes_from_device(t); })) {
      say_once("layers in a device's memory are left to ggml");
      return {};
    }
    try {
      const Tensor node =
          add_node(host->library(), context, in, host->form(), slots, settings_.target, compute_op);
      say_once(std::string("computing Gated DeltaNet on the CPU for ggml ") +
               host->library().version());
      has_built_ = true;
      return node;
    } catch (const gdnkit::Error& error) {
      // Only the first, since the text holds the number of tokens and would repeat without end.
      if (!std::exchange(declined_, true)) say_once(std::string("left to ggml: ") + error.what());
      return {};
    }
  }

  void set_observed(ggml_backend_sched* scheduler, bool observed) {
    const std::lock_guard lock(mutex_);
    SchedulerState& state = schedulers_[scheduler];
    state.is_observed = observed;
    if (!observed || state.fused_layers == 0) return;
    say_once(
        "an eval callback came after a graph was allocated, and sees no intermediate results of "
        "its layers. Set GDNKIT_GGML_FUSE=0 to see them");
  }

  void fuse(const void* call_site, ggml_backend_sched* scheduler, ggml_cgraph* graph) {
    const std::lock_guard lock(mutex_);
    const Host* host = host_for_fusing(call_site);
    if (host == nullptr) return;
    SchedulerState& state = schedulers_[scheduler];
    state.fused_layers = fuser_.fuse(*host, graph, state.is_observed);
    count_fused_graph(state.fused_layers);
  }

  Originals fuse_for_measuring(const void* call_site, ggml_backend_sched* scheduler,
                               ggml_cgraph* graph) {
    const std::lock_guard lock(mutex_);
    const Host* host = schedulers_[scheduler].is_observed ? nullptr : host_for_fusing(call_site);
    return host != nullptr ? fuser_.fuse_for_measuring(*host, graph) : Originals{};
  }

  void forget(ggml_backend_sched* scheduler) {
    const std::lock_guard lock(mutex_);
    schedulers_.erase(scheduler);
  }

 private:
  struct SchedulerState {
    bool is_observed = false;
    int fused_layers = 0;  // in its latest graph
  };

  // A program without such layers pays for no look at its graphs.
  const Host* host_for_fusing(const void* call_site) {
    return has_built_ && settings_.fuse ? host_at(call_site) : nullptr;
  }

  // Null if gdnkit is not to be used there at all.
  const Host* host_at(const void* call_site) {
    const auto [site, is_new] = sites_.try_emplace(call_site);
    if (is_new) {
      const Api api(call_site);
      const auto [host, is_unknown] = hosts_.try_emplace(reinterpret_cast<void*>(api.library.init));
      if (is_unknown) host->second = examine(api);
      if (host->second) site->second = &*host->second;
    }
    return site->second;
  }

  [[nodiscard]] std::optional<Host> examine(const Api& api) const {
    try {
      Host host(api);
      // llama.cpp sends long prompts to a GPU even for layers that the CPU holds, and does so after
      // the graph is built.
      const std::string gpu = settings_.with_gpu ? "" : host.gpu();
      if (gpu.empty()) return host;
      say_once("not in use: it is for CPU inference and ggml has found the GPU " + gpu +
               ". Set GDNKIT_GGML_WITH_GPU=1 to use it for the layers in host memory");
    } catch (const gdnkit::Error& error) {
      if (error.status() != GDN_UNSUPPORTED) throw;  // a bad GDNKIT_KERNEL
      say_once(std::string("not in use: ") + error.what());
    }
    return std::nullopt;
  }

  const Settings settings_;
  std::mutex mutex_;
  std::map<std::pair<const void*, std::string_view>, void*> replaced_;
  std::map<const void*, const Host*> sites_;
  std::map<const void*, std::optional<Host>> hosts_;  // a process may hold more than one ggml
  std::map<ggml_backend_sched*, SchedulerState> schedulers_;
  Fuser fuser_{compute_op, settings_.target};
  bool has_built_ = false;
  bool declined_ = false;
};

// Never destroyed, since other threads may still be at work as the process exits.
Interposer& the_interposer() {
  static auto& interposer = *new Interposer;
  return interposer;
}

// Our exceptions belong to a C++ runtime of our own, so none may reach the program.
template <class Method, class... Arguments>
auto interposer(Method method, Arguments... arguments) {
  try {
    return (the_interposer().*method)(arguments...);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

}  // namespace

extern "C" {

// It has both generations' arguments, so that it can pass them on to either.
GDN_API ggml_tensor* ggml_gated_delta_net(ggml_context* context, ggml_tensor* q, ggml_tensor* k,
                                          ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                          ggml_tensor* state, int64_t slots) {
  const void* site = __builtin_return_address(0);
  const Tensor node =
      interposer(&Interposer::build, site, context, Sources{q, k, v, g, beta, state}, slots);
  if (node) return node.get();
  const NativeOp native = interposer(&Interposer::replaced, site, __func__);
  return native(context, q, k, v, g, beta, state, slots);
}

GDN_API bool ggml_backend_sched_alloc_graph(ggml_backend_sched* scheduler, ggml_cgraph* graph) {
  const void* site = __builtin_return_address(0);
  const decltype(&ggml_backend_sched_alloc_graph) allocate =
      interposer(&Interposer::replaced, site, __func__);
  interposer(&Interposer::fuse, site, scheduler, graph);
  return allocate(scheduler, graph);
}

// The scheduler keeps its plan of memory only for graphs like the one that it measured.
GDN_API bool ggml_backend_sched_reserve(ggml_backend_sched* scheduler, ggml_cgraph* graph) {
  const void* site = __builtin_return_address(0);
  const decltype(&ggml_backend_sched_reserve) reserve =
      interposer(&Interposer::replaced, site, __func__);
  const Originals originals = interposer(&Interposer::fuse_for_measuring, site, scheduler, graph);
  const bool reserved = reserve(scheduler, graph);
  restore(originals);
  return reserved;
}

GDN_API void ggml_backend_sched_set_eval_callback(ggml_backend_sched* scheduler, void (*callback)(),
                                                  void* user_data) {
  const decltype(&ggml_backend_sched_set_eval_callback) set =
      interposer(&Interposer::replaced, __builtin_return_address(0), __func__);
  interposer(&Interposer::set_observed, scheduler, callback != nullptr);
  set(scheduler, callback, user_data);
}

GDN_API void ggml_backend_sched_free(ggml_backend_sched* scheduler) {
  const decltype(&ggml_backend_sched_free) release =
      interposer(&Interposer::replaced, __builtin_return_address(0), __func__);
  interposer(&Interposer::forget, scheduler);
  release(scheduler);
}

}  // extern "C"

}  // namespace gdn::ggml
