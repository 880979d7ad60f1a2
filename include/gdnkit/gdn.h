/* gdnkit: Gated DeltaNet kernels. This header is the whole ABI.
 *
 * Make a plan once per layer shape, ask for its workspace size, then run calls on it.
 * Shapes are written with these letters:
 *
 *   T  tokens in the call   N  sequences     M  snapshots     S  slots of a buffer
 *   Hk key heads            Hv value heads   K  key_dim       V  value_dim       W  conv_width
 *
 * Argument structs start with their size and only grow. Fill one with its init function, then set
 * fields; zero is always literal. Fields that an older, shorter struct lacks take their defaults.
 * Enumerations are stored as int32_t.
 */
#ifndef GDNKIT_GDN_H
#define GDNKIT_GDN_H

#include <stddef.h>
#include <stdint.h>

#define GDN_VERSION_MAJOR 0
#define GDN_VERSION_MINOR 2
#define GDN_VERSION_PATCH 0

/* On Windows the build exports these by name, and a caller needs no dllimport. */
#if defined(__GNUC__) && !defined(_WIN32)
#define GDN_API __attribute__((visibility("default")))
#else
#define GDN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum {
  GDN_MAX_HEAD_DIM = 512,
  GDN_MAX_HEADS = 1024,
  GDN_MAX_DRAFTS = 1024, /* tokens a sequence, in a verify or a call with parent_ids */
  GDN_MAX_CONV_WIDTH = 16,
  GDN_MAX_DEFERRED = 16, /* updates in the log of a compact slot */
  GDN_MAX_THREADS = 1024,
  GDN_MAX_RANK = 5
};

/* ---- Status ---- */

typedef enum gdn_status {
  GDN_OK = 0,
  GDN_INVALID_ARGUMENT = 1,
  GDN_UNSUPPORTED = 2, /* the forced kernel, or the device, cannot serve this plan or call */
  GDN_UNAVAILABLE = 3, /* the device or kernel is not in this build or on this machine */
  GDN_DEVICE_ERROR = 4,
  GDN_OUT_OF_MEMORY = 5
} gdn_status;

/* Why this thread's latest failed call failed: the argument, what was found, what was expected. */
GDN_API const char* gdn_last_error(void);

/* "major.minor.patch" of the library that is loaded. */
GDN_API const char* gdn_version(void);

/* ---- Views ---- */

typedef enum gdn_dtype {
  GDN_F32 = 0,
  GDN_BF16 = 1,
  GDN_F16 = 2,
  GDN_I32 = 3,
  GDN_I64 = 4,
  GDN_BYTES = 5 /* compact slots; see gdn_slot_size */
} gdn_dtype;

/* A strided tensor in the memory of the plan's device. Rank 0, as in a zeroed view, means absent.
 */
typedef struct gdn_view {
  void* data;   /* element [0, 0, ...], aligned to its type; inputs are never written */
  size_t bytes; /* how much of the buffer lies at and after `data` */
  int32_t dtype;
  int32_t rank;
  int64_t shape[GDN_MAX_RANK];
  int64_t stride[GDN_MAX_RANK]; /* in elements, not negative; 0 broadcasts an input */
} gdn_view;

/* A row-major view of a buffer of `bytes` bytes. Edit `stride` afterwards for padded rows.
 * A bad rank or shape gives a view that every call refuses. */
GDN_API gdn_view gdn_dense_view(const void* data, size_t bytes, int32_t dtype, int32_t rank,
                                const int64_t* shape);

/* ---- Plans ---- */

typedef enum gdn_device {
  GDN_DEVICE_CPU = 0,
  GDN_DEVICE_CUDA = 1, /* the calling thread's current device */
  GDN_DEVICE_HIP = 2,
  GDN_DEVICE_EMULATOR = 3 /* GPU kernels on host memory; only in the project's own tools */
} gdn_device;

typedef enum gdn_precision {
  GDN_PRECISION_PRECISE = 0,
  GDN_PRECISION_FAST = 1,
  GDN_PRECISION_REPRODUCIBLE = 2 /* the same bits however the tokens are cut into calls */
} gdn_precision;

/* Which key head value head h reads. */
typedef enum gdn_head_map {
  GDN_HEAD_MAP_GROUPED = 0, /* h / (Hv / Hk) */
  GDN_HEAD_MAP_TILED = 1    /* h % Hk */
} gdn_head_map;

typedef enum gdn_state_layout {
  GDN_STATE_LAYOUT_KV = 0, /* [S, Hv, K, V] */
  GDN_STATE_LAYOUT_VK = 1  /* [S, Hv, V, K] */
} gdn_state_layout;

/* How g becomes the logarithm of the decay. */
typedef enum gdn_gate {
  GDN_GATE_LOG = 0,      /* g */
  GDN_GATE_SOFTPLUS = 1, /* -exp(A_log) softplus(g + dt_bias) */
  GDN_GATE_BOUNDED = 2   /* gate_bound sigmoid(exp(A_log) (g + dt_bias)) */
} gdn_gate;

typedef enum gdn_beta_form {
  GDN_BETA_FORM_GIVEN = 0,
  GDN_BETA_FORM_SIGMOID = 1,
  GDN_BETA_FORM_2SIGMOID = 2
} gdn_beta_form;

typedef enum gdn_activation {
  GDN_ACTIVATION_NONE = 0,
  GDN_ACTIVATION_SILU = 1,
  GDN_ACTIVATION_SIGMOID = 2
} gdn_activation;

typedef struct gdn_config {
  size_t struct_size;

  int32_t key_heads; /* the four sizes have no default */
  int32_t value_heads;
  int32_t key_dim;
  int32_t value_dim;

  int32_t device;     /* gdn_device; default cpu */
  int32_t precision;  /* gdn_precision; default precise */
  const char* kernel; /* forces a kernel by name; default NULL: GDNKIT_KERNEL, else the fastest */

  int32_t head_map;         /* gdn_head_map; default grouped */
  int32_t state_layout;     /* gdn_state_layout; default kv */
  int32_t per_channel_gate; /* 1: g has K numbers a head (KDA); default 0 */
  int32_t gate;             /* gdn_gate; default log */
  int32_t beta_form;        /* gdn_beta_form; default given */
  int32_t qk_l2norm;        /* 1: x / sqrt(sum(x^2) + l2norm_eps) on q and k; default 0 */
  double scale;             /* multiplies q; the default, NaN, stands for 1 / sqrt(K) */
  double l2norm_eps;        /* default 1e-6 */
  double gate_bound;        /* default -5 */

  /* The rest of the layer. The defaults leave the bare recurrence. */
  int32_t conv_width;      /* taps of the causal convolution before it; default 0: none */
  int32_t conv_activation; /* gdn_activation: none or silu; default silu */
  int32_t gated_norm;      /* 1: o = RMSNorm(o) norm_weight norm_activation(z); default 0 */
  int32_t norm_activation; /* gdn_activation: silu or sigmoid; default silu */
  double norm_eps;         /* added to the mean square; default 1e-6 */

  double l2norm_floor; /* qk_l2norm never divides by less; default 0 */
} gdn_config;

/* Fills in the defaults. `size` is sizeof(gdn_config), here and in every init function. */
GDN_API void gdn_config_init(gdn_config* config, size_t size);

/* Sets a field by its name from text, as in ("head_map", "tiled"), ("qk_l2norm", "true") or
 * ("scale", "0.5"). On an error the config is unchanged. */
GDN_API gdn_status gdn_config_set(gdn_config* config, const char* name, const char* value);

/* A checked config and its choice of kernels. Immutable, so threads may share it. */
typedef struct gdn_plan gdn_plan;

GDN_API gdn_status gdn_plan_create(const gdn_config* config, gdn_plan** plan);
GDN_API void gdn_plan_destroy(gdn_plan* plan);

/* Splits `axis` of a view over fused q|k|v channels (2 Hk K + Hv V of them) into three views,
 * in which that axis has become [Hk, K], [Hk, K] and [Hv, V]. It serves projection rows and a fused
 * convolution's weight, bias and history alike. */
GDN_API gdn_status gdn_split_qkv(const gdn_plan* plan, const gdn_view* fused, int32_t axis,
                                 gdn_view* q, gdn_view* k, gdn_view* v);

/* ---- Compact pools ---- */

typedef enum gdn_storage {
  GDN_STORAGE_FLOAT32 = 0,
  GDN_STORAGE_INT16 = 1 /* with a scale for each value column */
} gdn_storage;

/* The size B of a compact slot, which keeps up to `deferred` updates in a log beside its state and
 * rewrites the state only when that is full. state_in, state_out and snapshots each take such slots
 * as a view [S, B] of GDN_BYTES, with rows at multiples of 16 bytes; B tells the formats apart.
 * All zeros is the zero state, and copying the bytes copies the state. They hold for one build, so
 * store what gdn_copy_states makes of them. Refused with the reproducible precision. */
GDN_API gdn_status gdn_slot_size(const gdn_plan* plan, int32_t storage, int32_t deferred,
                                 size_t* bytes);

/* ---- Kernels ---- */

/* gdn_run and the functions after it. */
typedef enum gdn_operation {
  GDN_OPERATION_RUN = 0,
  GDN_OPERATION_VERIFY = 1,
  GDN_OPERATION_COMMIT = 2,
  GDN_OPERATION_CONVOLVE = 3,
  GDN_OPERATION_NORMALIZE = 4,
  GDN_OPERATION_COPY_STATES = 5,
  GDN_OPERATION_BACKWARD = 6
} gdn_operation;

/* The strings live as long as the library. */
typedef struct gdn_kernel_info {
  size_t struct_size;
  const char* name;
  const char* algorithm; /* "chunked", "recurrent" or "reference" */
  const char* reason;    /* why it was chosen, or why it is unavailable; else "" */
  int32_t device;        /* gdn_device */
  int32_t available;
} gdn_kernel_info;

GDN_API void gdn_kernel_info_init(gdn_kernel_info* info, size_t size);

/* The kernels of this build, whether or not this machine can run them. To find out for AMX,
 * gdn_kernel_at asks Linux for it, as a plan with GDN_PRECISION_FAST does. */
GDN_API int32_t gdn_kernel_count(void);
GDN_API gdn_status gdn_kernel_at(int32_t index, gdn_kernel_info* info);

/* The kernel that gdn_run takes for a chain of `length` tokens, whatever shares its batch, and why.
 */
GDN_API gdn_status gdn_kernel_for(const gdn_plan* plan, int64_t length, gdn_kernel_info* info);

/* The same for any gdn_operation. `tree` is 1 for a call with parent_ids, else 0. */
GDN_API gdn_status gdn_kernel_for_operation(const gdn_plan* plan, int32_t operation, int64_t length,
                                            int32_t tree, gdn_kernel_info* info);

/* ---- Calls ---- */

/* The convolution of one of q, k and v, which has H heads of D channels. Tap W - 1 meets the
 * current token. The history holds raw inputs, oldest first, in the same slots as the states. */
typedef struct gdn_conv {
  gdn_view weight;      /* [H, D, W] */
  gdn_view bias;        /* [H, D], optional */
  gdn_view history_in;  /* [S, H, D, W - 1], optional: zeros */
  gdn_view history_out; /* [S, H, D, W - 1], optional */
  gdn_view snapshots;   /* [S, H, D, W - 1], optional: the history after each snapshot_at */
  gdn_view output;      /* [T, H, D]; for gdn_convolve alone */
} gdn_conv;

/* The tensors of one call. Numbers are f32, bf16 or f16 and indices i32 or i64, per tensor.
 * cu_seqlens may end before T: the tokens after it are not read, and their outputs are zeros.
 *
 * Two variations on the shapes below spare the caller any repacking:
 * - If q is [N, L, Hk, K], every T axis is [N, L]: N sequences of L tokens, without cu_seqlens.
 * - In v, g, beta, z, o, their gradients and v_conv.output the Hv axis may be two, [G, Hv / G], for
 *   heads that are interleaved with other data in groups.
 */
typedef struct gdn_call {
  size_t struct_size;

  gdn_view q;          /* [T, Hk, K] */
  gdn_view k;          /* [T, Hk, K] */
  gdn_view v;          /* [T, Hv, V] */
  gdn_view g;          /* [T, Hv], or [T, Hv, K] with per_channel_gate; optional: no decay */
  gdn_view beta;       /* [T, Hv] */
  gdn_view A_log;      /* [Hv]; with the softplus and bounded gates */
  gdn_view dt_bias;    /* [Hv], or [Hv, K] with per_channel_gate; optional with those gates */
  gdn_view cu_seqlens; /* [N + 1], rising from 0; optional: one sequence */
  gdn_view o;          /* [T, Hv, V], optional */

  /* Give the same view as state_in and state_out to make it a pool; equal slots then mean in place.
   * Many sequences may read a slot; one that is written may not be used by another. A pool takes
   * both lists of slots or neither, and with a convolution it needs the histories too.
   * An empty sequence that works in place uses no slot, so padding may name any. */
  gdn_view state_in;    /* per state_layout, or compact; optional: zeros */
  gdn_view state_out;   /* per state_layout, or compact; optional */
  gdn_view read_slots;  /* [N]; -1 starts from zeros; optional: sequence n reads slot n */
  gdn_view write_slots; /* [N]; -1 writes nothing; optional: sequence n writes slot n */

  /* `snapshots` may be the pool. A snapshot then takes a slot that is not otherwise used, or the
   * one that its sequence alone reads and does not write. */
  gdn_view snapshot_at;    /* [M] positions among the T tokens, in any order; optional */
  gdn_view snapshot_slots; /* [M]; -1 skips one; optional: snapshot m goes to slot m */
  gdn_view snapshots;      /* per state_layout, or compact */

  gdn_view parent_ids;    /* [T] an earlier token of the sequence, or -1; optional: a chain */
  gdn_view last_accepted; /* [N] a token of the sequence, or -1; for gdn_commit */
  void* journal;          /* 16-byte aligned; gdn_verify writes it and gdn_commit reads it */
  size_t journal_bytes;

  gdn_conv q_conv; /* with conv_width */
  gdn_conv k_conv;
  gdn_conv v_conv;
  gdn_view z;           /* [T, Hv, V]; with gated_norm */
  gdn_view norm_weight; /* [V] or [Hv, V]; with gated_norm */

  /* No sequence is longer; default 0: no bound. With cu_seqlens on a GPU it spares launches and
   * workspace. A longer sequence is refused, or there skipped. No result depends on it. */
  int64_t max_seqlen;

  /* For gdn_backward: gradients of the loss, each shaped like its tensor and each optional.
   * Those of states have a row for each sequence, whatever its slots. */
  gdn_view d_o;         /* read; absent: zeros */
  gdn_view d_state_out; /* [N, ...]; read; absent: zeros */
  gdn_view d_q;         /* this and the rest are written */
  gdn_view d_k;
  gdn_view d_v;
  gdn_view d_g;
  gdn_view d_beta;
  gdn_view d_state_in; /* [N, ...] */
  gdn_view d_A_log;
  gdn_view d_dt_bias;
} gdn_call;

GDN_API void gdn_call_init(gdn_call* call, size_t size);

/* Calls task(task_data, i) once for each i below `count`, in any order and on any threads, and
 * returns when all have. Tasks never wait for each other. */
typedef void (*gdn_task)(void* task_data, int32_t index);
typedef void (*gdn_parallel_for)(void* user_data, int32_t count, gdn_task task, void* task_data);

enum { GDN_ALL_SHARES = -1 };

/* Bits that a GPU kernel sets in the status word when it skips a sequence over a bad index. */
typedef enum gdn_fault {
  GDN_FAULT_CU_SEQLENS = 1,
  GDN_FAULT_READ_SLOTS = 2,
  GDN_FAULT_WRITE_SLOTS = 4,
  GDN_FAULT_SNAPSHOT_AT = 8,
  GDN_FAULT_SNAPSHOT_SLOTS = 16,
  GDN_FAULT_PARENT_IDS = 32,
  GDN_FAULT_LAST_ACCEPTED = 64,
  GDN_FAULT_JOURNAL = 128
} gdn_fault;

/* What a call runs with. Calls that run at the same time need a workspace each. */
typedef struct gdn_context {
  size_t struct_size;
  void* workspace; /* on the plan's device; any alignment, any contents */
  size_t workspace_bytes;

  /* CPU. The work is cut into at most `threads` shares. The default, 0, is OpenMP's setting, or in
   * a build without OpenMP, OMP_NUM_THREADS or else the number of cores. */
  int32_t threads;
  /* The default, GDN_ALL_SHARES, does the whole call. A caller that is already inside its own
   * workers has each pass its index here, with the same call and `threads`. They may pass one
   * workspace or one each. */
  int32_t share;
  gdn_parallel_for parallel_for; /* runs the shares in place of gdnkit's threads; optional */
  void* user_data;

  /* GPU */
  void* stream;         /* cudaStream_t or hipStream_t */
  int32_t* status_word; /* on the device, optional; gdn_fault bits are set and never cleared */
} gdn_context;

GDN_API void gdn_context_init(gdn_context* context, size_t size);

/* The largest calls that a buffer has to serve. */
typedef struct gdn_limits {
  size_t struct_size;
  int64_t tokens;    /* default 0 */
  int64_t sequences; /* default 1 */
  int64_t snapshots; /* default 0 */
  int32_t threads;   /* as in gdn_context */
  int32_t drafts;    /* 1 if parent_ids, gdn_verify or gdn_commit is used; default 0 */
  /* Default 0: no bound. Else it serves calls whose max_seqlen, or without cu_seqlens whose
   * length, is no greater. */
  int64_t max_seqlen;
  int64_t backward; /* 1 if gdn_backward is used; default 0 */
} gdn_limits;

GDN_API void gdn_limits_init(gdn_limits* limits, size_t size);

/* Raises `limits` to cover `call`. It looks at shapes only, and leaves `threads` alone. It cannot
 * tell a verify that has no journal yet from a run, so set `drafts` for that. A max_seqlen of 0
 * covers everything, so start from 1 for the least workspace. It sees a gdn_copy_states only in a
 * call without q, v and last_accepted. */
GDN_API gdn_status gdn_limits_cover(gdn_limits* limits, const gdn_call* call);

/* Sizes that serve every call within `limits`. On a CPU, only `backward` makes the workspace depend
 * on `tokens`. */
GDN_API gdn_status gdn_workspace_size(const gdn_plan* plan, const gdn_limits* limits,
                                      size_t* bytes);
GDN_API gdn_status gdn_journal_size(const gdn_plan* plan, const gdn_limits* limits, size_t* bytes);

/* None of the functions below waits for a GPU, or allocates other than to start its threads once.
 * A refused call has written nothing outside the workspace. */

/* Prefill and decode: the recurrence, with the convolution and the norm if the plan has them.
 * In a tree, state_out receives the state after the sequence's last token. */
GDN_API gdn_status gdn_run(const gdn_plan* plan, const gdn_call* call, const gdn_context* context);

/* As gdn_run, but it fills the journal and leaves state_out and history_out alone. */
GDN_API gdn_status gdn_verify(const gdn_plan* plan, const gdn_call* call,
                              const gdn_context* context);

/* Moves each verified sequence to just after its last_accepted token. It uses only the journal,
 * last_accepted, the states, the histories and their slots, so the verify's struct can be passed
 * again after its inputs are gone. What the verify read from the slots must still be there.
 * A sequence with write slot -1, or with nothing accepted in place, is skipped unchecked. */
GDN_API gdn_status gdn_commit(const gdn_plan* plan, const gdn_call* call,
                              const gdn_context* context);

/* The convolution alone, into each gdn_conv's `output`. It uses q, k, v, the three gdn_conv,
 * cu_seqlens, parent_ids, snapshot_at and the slots. */
GDN_API gdn_status gdn_convolve(const gdn_plan* plan, const gdn_call* call,
                                const gdn_context* context);

/* The gated norm alone: o = RMSNorm(v) norm_weight norm_activation(z). It uses those four views;
 * v is [T, Hv, V], or [N, L, Hv, V] and the others with it. */
GDN_API gdn_status gdn_normalize(const gdn_plan* plan, const gdn_call* call,
                                 const gdn_context* context);

/* Copies states from state_in to state_out, each plain or compact, and uses only those and their
 * slots. Without either list of slots it takes all of state_in. Histories stay where they are. */
GDN_API gdn_status gdn_copy_states(const gdn_plan* plan, const gdn_call* call,
                                   const gdn_context* context);

/* The gradients of a gdn_run, on a CPU. It uses that call's inputs, whose state_in must hold what
 * the run read, and recomputes the rest. It refuses trees, snapshots, and plans with a convolution
 * or a norm. Each `share` of a caller's takes whole key heads; parallel_for also splits a head. */
GDN_API gdn_status gdn_backward(const gdn_plan* plan, const gdn_call* call,
                                const gdn_context* context);

#ifdef __cplusplus
}
#endif

#endif /* GDNKIT_GDN_H */
