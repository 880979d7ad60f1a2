// Stands for a libllama that Python has loaded: a module that builds the op and computes it.
#include <ggml-backend.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "graph.hpp"

// Prints a checksum of the result. `mode` is "op", "wide" (beyond gdnkit's limit) or "adapter".
extern "C" int run_client(const char* mode) {
  using namespace ggml_test;
  Graph graph;
  Inputs in = graph.inputs({.dim = std::strcmp(mode, "wide") == 0 ? 520 : 32});

  // As in llama.cpp, only a cache some steps before the op has a buffer yet.
  ggml_tensor* cache = in.state;
  cache->buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 64);
  in.state = ggml_cont(graph.context(), ggml_cont(graph.context(), cache));

  const bool adapter = std::strcmp(mode, "adapter") == 0;
  ggml_tensor* node = graph.build(adapter ? gdn_ggml_gated_delta_net : ggml_gated_delta_net, in, 1);
  ggml_backend_buffer_free(std::exchange(cache->buffer, nullptr));
  if (node == nullptr) {
    std::fprintf(stderr, "refused: %s\n", gdn_ggml_last_error());
    return 1;
  }
  double sum = 0;
  for (const float x : graph.compute(node, 2)) sum += std::abs(x);
  std::printf("checksum %.4g\n", sum);
  return 0;
}

extern "C" ggml_backend_sched_t new_scheduler() {
  ggml_backend_t cpu = ggml_backend_cpu_init();
  return ggml_backend_sched_new(&cpu, nullptr, 1, 16, false, false);
}
