// Supplies ggml_gated_delta_net under LD_PRELOAD. What gdnkit does not take goes to ggml's own op,
// and stderr is told why.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "host.hpp"
#include "node.hpp"

namespace gdn::ggml {
namespace {

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "gdnkit: %s\n", message.c_str());
  std::_Exit(2);
}

bool flag(const char* name) {
  const char* set = std::getenv(name);
  const std::string value = set != nullptr ? set : "";
  if (!value.empty() && value != "0" && value != "1") {
    fail(name + (" is '" + value + "'; expected 0 or 1"));
  }
  return value == "1";
}

std::atomic<long long> prompt_nodes = 0;
std::atomic<long long> single_token_nodes = 0;

void print_statistics() {
  std::fprintf(stderr, "gdnkit: computed %lld nodes of several tokens and %lld of one token\n",
               prompt_nodes.load(), single_token_nodes.load());
}

void compute(ggml_tensor* node, int share, int shares, void* recipe) {
  try {
    compute_share(*node, *static_cast<const Recipe*>(recipe), share, shares);
  } catch (const std::exception& error) {
    fail(error.what());
  }
  if (share == 0) ++(node->src[kV]->ne[2] == 1 ? single_token_nodes : prompt_nodes);
}

class Interposer {
 public:
  Interposer() {
    if (flag("GDNKIT_GGML_STATS")) std::atexit(print_statistics);
  }

  ggml_tensor* build(const void* call_site, ggml_context* context, const Sources& in,
                     int64_t slots) {
    const std::lock_guard lock(mutex_);
    const auto& [host, objection] = caller_at(call_site);
    const Library& library = host.library();
    if (objection.empty()) {
      if (ggml_tensor* node = take(host, context, in, slots)) return node;
    }
    if (library.gated_delta_net == nullptr) fail(objection);
    return library.gated_delta_net(context, in[kQ], in[kK], in[kV], in[kG], in[kBeta], in[kState],
                                   slots);
  }

 private:
  struct Caller {
    Host host;
    std::string objection;  // to using gdnkit at all
  };

  const Caller& caller_at(const void* call_site) {
    auto found = callers_.find(call_site);
    if (found == callers_.end()) {
      const Host host(call_site);
      const std::string objection = objection_to(host);
      if (!objection.empty()) say_once("not in use: " + objection);
      found = callers_.emplace(call_site, Caller{host, objection}).first;
    }
    return found->second;
  }

  [[nodiscard]] std::string objection_to(const Host& host) const {
    try {
      host.check_compatible();
    } catch (const gdnkit::Error& error) {
      if (error.status() == GDN_UNSUPPORTED) return error.what();
      fail(error.what());  // a bad GDNKIT_KERNEL
    }
    // llama.cpp sends long prompts to a GPU even for layers that the CPU holds, and does so after
    // the graph is built.
    const std::string gpu = with_gpu_ ? "" : host.gpu();
    if (gpu.empty()) return "";
    return "it is for CPU inference and ggml has found the GPU " + gpu +
           ". Set GDNKIT_GGML_WITH_GPU=1 to use it for the layers in host memory";
  }

  ggml_tensor* take(const Host& host, ggml_context* context, const Sources& in, int64_t slots) {
    if (std::any_of(in.begin(), in.end(), [&](auto* t) { return host.comes_from_device(t); })) {
      say_once("layers in a device's memory are left to ggml");
      return nullptr;
    }
    try {
      ggml_tensor* node =
          add_node(host.library(), context, in, GDN_GGML_NATIVE_FORM, slots, compute);
      say_once(std::string("computing Gated DeltaNet on the CPU for ggml ") +
               host.library().version());
      return node;
    } catch (const gdnkit::Error& error) {
      // Only the first, since the text holds the number of tokens and would repeat without end.
      if (!std::exchange(declined_, true)) say_once(std::string("left to ggml: ") + error.what());
      return nullptr;
    }
  }

  void say_once(const std::string& message) {
    if (said_.insert(message).second) std::fprintf(stderr, "gdnkit: %s\n", message.c_str());
  }

  const bool with_gpu_ = flag("GDNKIT_GGML_WITH_GPU");
  std::mutex mutex_;
  std::map<const void*, Caller> callers_;  // a process may hold more than one ggml
  std::set<std::string> said_;
  bool declined_ = false;
};

}  // namespace

// It has both generations' arguments whatever the headers say, so that it can pass them on to a
// ggml that it refuses. The label keeps it from clashing with their declaration.
GDN_API ggml_tensor* interposed_op(ggml_context* context, ggml_tensor* q, ggml_tensor* k,
                                   ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                   ggml_tensor* state, int64_t slots) noexcept
    __asm__("ggml_gated_delta_net");

ggml_tensor* interposed_op(ggml_context* context, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                           ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state,
                           int64_t slots) noexcept {
  try {
    static auto& interposer = *new Interposer;
    return interposer.build(__builtin_return_address(0), context, {q, k, v, g, beta, state}, slots);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

}  // namespace gdn::ggml
