/* gdnkit in a ggml graph. Shapes are in ggml's order, the fastest axis first:
 *
 *   q, k  [S, Hk, T, N]      v     [S, Hv, T, N]      g  [1 or S, Hv, T, N]
 *   beta  [1, Hv, T, N]      state [S, S, Hv, N]
 *
 * They may be f32, bf16 or f16, with any strides but for the state, and q and k may have 1 for N.
 * The result is f32 rows of S Hv: the outputs [S, Hv, T, N], then states as its form says.
 */
#ifndef GDNKIT_GDN_GGML_H
#define GDNKIT_GDN_GGML_H

#include <gdnkit/gdn.h>
#include <gdnkit/gdn_ggml_config.h>
#include <gdnkit/gdn_ggml_types.h>
#include <ggml.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's latest failed gdn_ggml call failed. */
GDN_API const char* gdn_ggml_last_error(void);

/* ---- CPU nodes ----
 *
 * Each function adds a node that runs on ggml's own workers. It returns NULL for tensors that it
 * cannot serve, and if the loaded ggml does not match the headers that gdnkit was built against.
 * A node cannot return an error, so one that fails, as over a bad parent, calls ggml_abort.
 */

GDN_API struct ggml_tensor* gdn_ggml_newest_first(struct ggml_context* ctx, struct ggml_tensor* q,
                                                  struct ggml_tensor* k, struct ggml_tensor* v,
                                                  struct ggml_tensor* g, struct ggml_tensor* beta,
                                                  struct ggml_tensor* state, int64_t K);

GDN_API struct ggml_tensor* gdn_ggml_oldest_first(struct ggml_context* ctx, struct ggml_tensor* q,
                                                  struct ggml_tensor* k, struct ggml_tensor* v,
                                                  struct ggml_tensor* g, struct ggml_tensor* beta,
                                                  struct ggml_tensor* state);

/* `parent_ids` is T N of i32: an earlier token of the sequence, or -1; NULL means a chain.
 * `token_states`, f32 or f16, receives the state after each token, and the result then ends with
 * the final state; NULL puts them in the result. */
GDN_API struct ggml_tensor* gdn_ggml_per_token(struct ggml_context* ctx, struct ggml_tensor* q,
                                               struct ggml_tensor* k, struct ggml_tensor* v,
                                               struct ggml_tensor* g, struct ggml_tensor* beta,
                                               struct ggml_tensor* state,
                                               struct ggml_tensor* parent_ids,
                                               struct ggml_tensor* token_states);

/* The one with the arguments and result of this ggml's ggml_gated_delta_net, and its form. */
#if GDN_GGML_TAKES_K
#define gdn_ggml_gated_delta_net gdn_ggml_newest_first
#define GDN_GGML_NATIVE_FORM GDN_GGML_NEWEST_FIRST
#else
#define gdn_ggml_gated_delta_net gdn_ggml_oldest_first
#define GDN_GGML_NATIVE_FORM GDN_GGML_OLDEST_FIRST
#endif

/* ---- GPU launcher ----
 *
 * CUDA and HIP code calls gdnkit::launch_ggml_op in gdn_ggml.cuh, which fills in what follows.
 */

typedef struct gdn_ggml_launch {
  size_t struct_size;
  int32_t form;         /* gdn_ggml_form; default GDN_GGML_NATIVE_FORM */
  int32_t device;       /* gdn_device; default cuda */
  int32_t device_index; /* which one is current; default 0 */
  int32_t precision;    /* as in gdn_config */
  const char* kernel;   /* as in gdn_config */
  void* stream;         /* as in gdn_context */
  int32_t* status_word; /* as in gdn_context */

  /* For ggml's fusion of the op with the copy that follows it, in the newest-first form: the states
   * go here instead of into the result, with slots `cache_slot_stride` floats apart. Optional. */
  float* cache;
  int64_t cache_slot_stride;

  /* Called once. Returns device memory, 8-byte aligned, for the work now put on the stream. */
  void* (*allocate)(void* user_data, size_t bytes);
  void* user_data;
  /* Puts the writing of `positions` to device memory on the stream. Returns 0 on success. */
  int (*write_positions)(int64_t* to, gdn_ggml_positions positions, void* stream);
} gdn_ggml_launch;

GDN_API void gdn_ggml_launch_init(gdn_ggml_launch* launch, size_t size);

/* Computes `op`, whose sources are q, k, v, g, beta and state and, in the per-token form,
 * optionally parent_ids and token_states. K follows from its shape. It never waits for the device.
 */
GDN_API gdn_status gdn_ggml_launch_op(const struct ggml_tensor* op, const gdn_ggml_launch* launch);

#ifdef __cplusplus
}
#endif

#endif /* GDNKIT_GDN_GGML_H */
