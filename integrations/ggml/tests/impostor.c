/* Preloaded, it makes the installed ggml pass for another one, as IMPOSTOR says:
 *
 *   generation  its op answers gdnkit's probe as the other generation does
 *   fork        ... as lucebox's does
 *   layout      its struct ggml_tensor differs
 *   results     its op has the same signature and another meaning
 *   names       its GELU is called SILU
 *   exhausted   it has no memory for a graph of the preload library's
 *   repacked    no buffer of its CPU is plain host memory
 *   gpu         it has a GPU
 *   offloaded   it has a GPU, which holds every buffer
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gdnkit/gdn_ggml_config.h>
#include <ggml-backend.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static bool acts(const char* role) {
  const char* chosen = getenv("IMPOSTOR");
  return chosen != NULL && strcmp(chosen, role) == 0;
}

#if GDN_GGML_TAKES_K
#define K_PARAMETER , int64_t K
#define K_ARGUMENT , K
#else
#define K_PARAMETER
#define K_ARGUMENT
#endif

struct ggml_tensor* ggml_gated_delta_net(struct ggml_context* ctx, struct ggml_tensor* q,
                                         struct ggml_tensor* k, struct ggml_tensor* v,
                                         struct ggml_tensor* g, struct ggml_tensor* beta,
                                         struct ggml_tensor* state K_PARAMETER) {
  if (v->ne[0] == 1 && (acts("generation") || acts("fork"))) {
    const int64_t slots = acts("fork") ? 1 + v->ne[2] : 2 - GDN_GGML_TAKES_K;
    return ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, v->ne[2] + slots);
  }
  if (acts("results")) return REAL(ggml_gated_delta_net)(ctx, k, q, v, g, beta, state K_ARGUMENT);
  return REAL(ggml_gated_delta_net)(ctx, q, k, v, g, beta, state K_ARGUMENT);
}

const char* ggml_get_name(const struct ggml_tensor* tensor) {
  return tensor->name + (acts("layout") ? 8 : 0);
}

const char* ggml_op_desc(const struct ggml_tensor* tensor) {
  const char* name = REAL(ggml_op_desc)(tensor);
  return acts("names") && strcmp(name, "GELU") == 0 ? "SILU" : name;
}

bool ggml_gallocr_alloc_graph(ggml_gallocr_t allocator, struct ggml_cgraph* graph) {
  Dl_info caller;
  const bool fails = acts("exhausted") && dladdr(__builtin_return_address(0), &caller) != 0 &&
                     strstr(caller.dli_fname, "gdnkit_ggml_preload") != NULL;
  return !fails && REAL(ggml_gallocr_alloc_graph)(allocator, graph);
}

static char gpu_storage;
#define GPU ((ggml_backend_dev_t)&gpu_storage)

size_t ggml_backend_dev_count(void) {
  return REAL(ggml_backend_dev_count)() + (acts("gpu") || acts("offloaded") ? 1 : 0);
}

ggml_backend_dev_t ggml_backend_dev_get(size_t index) {
  return index == REAL(ggml_backend_dev_count)() ? GPU : REAL(ggml_backend_dev_get)(index);
}

enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device) {
  return device == GPU ? GGML_BACKEND_DEVICE_TYPE_GPU : REAL(ggml_backend_dev_type)(device);
}

const char* ggml_backend_dev_name(ggml_backend_dev_t device) {
  return device == GPU ? "Impostor0" : REAL(ggml_backend_dev_name)(device);
}

bool ggml_backend_buffer_is_host(ggml_backend_buffer_t buffer) {
  return !acts("offloaded") && !acts("repacked") && REAL(ggml_backend_buffer_is_host)(buffer);
}

ggml_backend_dev_t ggml_backend_buft_get_device(ggml_backend_buffer_type_t buft) {
  if (acts("repacked")) return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  return acts("offloaded") ? GPU : REAL(ggml_backend_buft_get_device)(buft);
}
