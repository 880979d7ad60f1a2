/* The ABI as released, for 64-bit targets. Lines may be added to this file, but a change to one
 * breaks programs that are already built, and so needs a new major version.
 *
 * Compiling it checks the header, linking it checks the library's symbols, and running it checks
 * the defaults. New fields at a struct's end, new constants and new functions all pass. */
#include <gdnkit/gdn.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define HAS_TYPE(address, ...) _Generic(address, __typeof__(__VA_ARGS__)* : 1, default : 0)
#define VALUE(name, value) _Static_assert((name) == (value), #name " changed")
#define FIELD(owner, name, type, offset)                                                  \
  _Static_assert(offsetof(owner, name) == (offset) && HAS_TYPE(&((owner*)0)->name, type), \
                 #owner "." #name " moved or changed its type")
#define FUNCTION(name, ...)                                                  \
  _Static_assert(HAS_TYPE(&(name), __VA_ARGS__), #name " changed its type"); \
  void (*const uses_##name)(void) = (void (*)(void))(name)

VALUE(GDN_MAX_HEAD_DIM, 512);
VALUE(GDN_MAX_HEADS, 1024);
VALUE(GDN_MAX_DRAFTS, 1024);
VALUE(GDN_MAX_CONV_WIDTH, 16);
VALUE(GDN_MAX_DEFERRED, 16);
VALUE(GDN_MAX_THREADS, 1024);
VALUE(GDN_MAX_RANK, 5);
VALUE(GDN_OK, 0);
VALUE(GDN_INVALID_ARGUMENT, 1);
VALUE(GDN_UNSUPPORTED, 2);
VALUE(GDN_UNAVAILABLE, 3);
VALUE(GDN_DEVICE_ERROR, 4);
VALUE(GDN_OUT_OF_MEMORY, 5);
VALUE(GDN_F32, 0);
VALUE(GDN_BF16, 1);
VALUE(GDN_F16, 2);
VALUE(GDN_I32, 3);
VALUE(GDN_I64, 4);
VALUE(GDN_BYTES, 5);
VALUE(GDN_STORAGE_FLOAT32, 0);
VALUE(GDN_STORAGE_INT16, 1);
VALUE(GDN_DEVICE_CPU, 0);
VALUE(GDN_DEVICE_CUDA, 1);
VALUE(GDN_DEVICE_HIP, 2);
VALUE(GDN_DEVICE_EMULATOR, 3);
VALUE(GDN_PRECISION_PRECISE, 0);
VALUE(GDN_PRECISION_FAST, 1);
VALUE(GDN_PRECISION_REPRODUCIBLE, 2);
VALUE(GDN_HEAD_MAP_GROUPED, 0);
VALUE(GDN_HEAD_MAP_TILED, 1);
VALUE(GDN_STATE_LAYOUT_KV, 0);
VALUE(GDN_STATE_LAYOUT_VK, 1);
VALUE(GDN_GATE_LOG, 0);
VALUE(GDN_GATE_SOFTPLUS, 1);
VALUE(GDN_GATE_BOUNDED, 2);
VALUE(GDN_BETA_FORM_GIVEN, 0);
VALUE(GDN_BETA_FORM_SIGMOID, 1);
VALUE(GDN_BETA_FORM_2SIGMOID, 2);
VALUE(GDN_ACTIVATION_NONE, 0);
VALUE(GDN_ACTIVATION_SILU, 1);
VALUE(GDN_ACTIVATION_SIGMOID, 2);
VALUE(GDN_OPERATION_RUN, 0);
VALUE(GDN_OPERATION_VERIFY, 1);
VALUE(GDN_OPERATION_COMMIT, 2);
VALUE(GDN_OPERATION_CONVOLVE, 3);
VALUE(GDN_OPERATION_NORMALIZE, 4);
VALUE(GDN_OPERATION_COPY_STATES, 5);
VALUE(GDN_OPERATION_BACKWARD, 6);
VALUE(GDN_ALL_SHARES, -1);
VALUE(GDN_FAULT_CU_SEQLENS, 1);
VALUE(GDN_FAULT_READ_SLOTS, 2);
VALUE(GDN_FAULT_WRITE_SLOTS, 4);
VALUE(GDN_FAULT_SNAPSHOT_AT, 8);
VALUE(GDN_FAULT_SNAPSHOT_SLOTS, 16);
VALUE(GDN_FAULT_PARENT_IDS, 32);
VALUE(GDN_FAULT_LAST_ACCEPTED, 64);
VALUE(GDN_FAULT_JOURNAL, 128);

/* These two lie inside gdn_call, so they cannot grow. */
VALUE(sizeof(gdn_view), 104);
VALUE(sizeof(gdn_conv), 624);

VALUE(HAS_TYPE((gdn_task)0, void(void*, int32_t)), 1);
VALUE(HAS_TYPE((gdn_parallel_for)0, void(void*, int32_t, gdn_task, void*)), 1);

FIELD(gdn_view, data, void*, 0);
FIELD(gdn_view, bytes, size_t, 8);
FIELD(gdn_view, dtype, int32_t, 16);
FIELD(gdn_view, rank, int32_t, 20);
FIELD(gdn_view, shape, int64_t[5], 24);
FIELD(gdn_view, stride, int64_t[5], 64);

FIELD(gdn_config, struct_size, size_t, 0);
FIELD(gdn_config, key_heads, int32_t, 8);
FIELD(gdn_config, value_heads, int32_t, 12);
FIELD(gdn_config, key_dim, int32_t, 16);
FIELD(gdn_config, value_dim, int32_t, 20);
FIELD(gdn_config, device, int32_t, 24);
FIELD(gdn_config, precision, int32_t, 28);
FIELD(gdn_config, kernel, const char*, 32);
FIELD(gdn_config, head_map, int32_t, 40);
FIELD(gdn_config, state_layout, int32_t, 44);
FIELD(gdn_config, per_channel_gate, int32_t, 48);
FIELD(gdn_config, gate, int32_t, 52);
FIELD(gdn_config, beta_form, int32_t, 56);
FIELD(gdn_config, qk_l2norm, int32_t, 60);
FIELD(gdn_config, scale, double, 64);
FIELD(gdn_config, l2norm_eps, double, 72);
FIELD(gdn_config, gate_bound, double, 80);
FIELD(gdn_config, conv_width, int32_t, 88);
FIELD(gdn_config, conv_activation, int32_t, 92);
FIELD(gdn_config, gated_norm, int32_t, 96);
FIELD(gdn_config, norm_activation, int32_t, 100);
FIELD(gdn_config, norm_eps, double, 104);
FIELD(gdn_config, l2norm_floor, double, 112);

FIELD(gdn_kernel_info, struct_size, size_t, 0);
FIELD(gdn_kernel_info, name, const char*, 8);
FIELD(gdn_kernel_info, algorithm, const char*, 16);
FIELD(gdn_kernel_info, reason, const char*, 24);
FIELD(gdn_kernel_info, device, int32_t, 32);
FIELD(gdn_kernel_info, available, int32_t, 36);

FIELD(gdn_conv, weight, gdn_view, 0);
FIELD(gdn_conv, bias, gdn_view, 104);
FIELD(gdn_conv, history_in, gdn_view, 208);
FIELD(gdn_conv, history_out, gdn_view, 312);
FIELD(gdn_conv, snapshots, gdn_view, 416);
FIELD(gdn_conv, output, gdn_view, 520);

FIELD(gdn_call, struct_size, size_t, 0);
FIELD(gdn_call, q, gdn_view, 8);
FIELD(gdn_call, k, gdn_view, 112);
FIELD(gdn_call, v, gdn_view, 216);
FIELD(gdn_call, g, gdn_view, 320);
FIELD(gdn_call, beta, gdn_view, 424);
FIELD(gdn_call, A_log, gdn_view, 528);
FIELD(gdn_call, dt_bias, gdn_view, 632);
FIELD(gdn_call, cu_seqlens, gdn_view, 736);
FIELD(gdn_call, o, gdn_view, 840);
FIELD(gdn_call, state_in, gdn_view, 944);
FIELD(gdn_call, state_out, gdn_view, 1048);
FIELD(gdn_call, read_slots, gdn_view, 1152);
FIELD(gdn_call, write_slots, gdn_view, 1256);
FIELD(gdn_call, snapshot_at, gdn_view, 1360);
FIELD(gdn_call, snapshot_slots, gdn_view, 1464);
FIELD(gdn_call, snapshots, gdn_view, 1568);
FIELD(gdn_call, parent_ids, gdn_view, 1672);
FIELD(gdn_call, last_accepted, gdn_view, 1776);
FIELD(gdn_call, journal, void*, 1880);
FIELD(gdn_call, journal_bytes, size_t, 1888);
FIELD(gdn_call, q_conv, gdn_conv, 1896);
FIELD(gdn_call, k_conv, gdn_conv, 2520);
FIELD(gdn_call, v_conv, gdn_conv, 3144);
FIELD(gdn_call, z, gdn_view, 3768);
FIELD(gdn_call, norm_weight, gdn_view, 3872);
FIELD(gdn_call, max_seqlen, int64_t, 3976);
FIELD(gdn_call, d_o, gdn_view, 3984);
FIELD(gdn_call, d_state_out, gdn_view, 4088);
FIELD(gdn_call, d_q, gdn_view, 4192);
FIELD(gdn_call, d_k, gdn_view, 4296);
FIELD(gdn_call, d_v, gdn_view, 4400);
FIELD(gdn_call, d_g, gdn_view, 4504);
FIELD(gdn_call, d_beta, gdn_view, 4608);
FIELD(gdn_call, d_state_in, gdn_view, 4712);
FIELD(gdn_call, d_A_log, gdn_view, 4816);
FIELD(gdn_call, d_dt_bias, gdn_view, 4920);

FIELD(gdn_context, struct_size, size_t, 0);
FIELD(gdn_context, workspace, void*, 8);
FIELD(gdn_context, workspace_bytes, size_t, 16);
FIELD(gdn_context, threads, int32_t, 24);
FIELD(gdn_context, share, int32_t, 28);
FIELD(gdn_context, parallel_for, gdn_parallel_for, 32);
FIELD(gdn_context, user_data, void*, 40);
FIELD(gdn_context, stream, void*, 48);
FIELD(gdn_context, status_word, int32_t*, 56);

FIELD(gdn_limits, struct_size, size_t, 0);
FIELD(gdn_limits, tokens, int64_t, 8);
FIELD(gdn_limits, sequences, int64_t, 16);
FIELD(gdn_limits, snapshots, int64_t, 24);
FIELD(gdn_limits, threads, int32_t, 32);
FIELD(gdn_limits, drafts, int32_t, 36);
FIELD(gdn_limits, max_seqlen, int64_t, 40);
FIELD(gdn_limits, backward, int64_t, 48);

FUNCTION(gdn_last_error, const char*(void));
FUNCTION(gdn_version, const char*(void));
FUNCTION(gdn_dense_view, gdn_view(const void*, size_t, int32_t, int32_t, const int64_t*));
FUNCTION(gdn_config_init, void(gdn_config*, size_t));
FUNCTION(gdn_config_set, gdn_status(gdn_config*, const char*, const char*));
FUNCTION(gdn_plan_create, gdn_status(const gdn_config*, gdn_plan**));
FUNCTION(gdn_plan_destroy, void(gdn_plan*));
FUNCTION(gdn_split_qkv,
         gdn_status(const gdn_plan*, const gdn_view*, int32_t, gdn_view*, gdn_view*, gdn_view*));
FUNCTION(gdn_kernel_info_init, void(gdn_kernel_info*, size_t));
FUNCTION(gdn_kernel_count, int32_t(void));
FUNCTION(gdn_kernel_at, gdn_status(int32_t, gdn_kernel_info*));
FUNCTION(gdn_kernel_for, gdn_status(const gdn_plan*, int64_t, gdn_kernel_info*));
FUNCTION(gdn_kernel_for_operation,
         gdn_status(const gdn_plan*, int32_t, int64_t, int32_t, gdn_kernel_info*));
FUNCTION(gdn_call_init, void(gdn_call*, size_t));
FUNCTION(gdn_context_init, void(gdn_context*, size_t));
FUNCTION(gdn_limits_init, void(gdn_limits*, size_t));
FUNCTION(gdn_limits_cover, gdn_status(gdn_limits*, const gdn_call*));
FUNCTION(gdn_workspace_size, gdn_status(const gdn_plan*, const gdn_limits*, size_t*));
FUNCTION(gdn_journal_size, gdn_status(const gdn_plan*, const gdn_limits*, size_t*));
FUNCTION(gdn_run, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_verify, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_commit, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_convolve, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_normalize, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_copy_states, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_backward, gdn_status(const gdn_plan*, const gdn_call*, const gdn_context*));
FUNCTION(gdn_slot_size, gdn_status(const gdn_plan*, int32_t, int32_t, size_t*));

static int same_bytes(const void* a, const void* b, size_t size) { return memcmp(a, b, size) == 0; }

#define THROUGH(owner, last) (offsetof(owner, last) + sizeof(((owner*)0)->last))

int main(void) {
  /* Static, so that what is not named is zero in every byte. */
  static const gdn_config config = {.struct_size = sizeof config,
                                    .l2norm_eps = 1e-6,
                                    .gate_bound = -5,
                                    .conv_activation = GDN_ACTIVATION_SILU,
                                    .norm_activation = GDN_ACTIVATION_SILU,
                                    .norm_eps = 1e-6};
  static const gdn_call call = {.struct_size = sizeof call};
  static const gdn_context context = {.struct_size = sizeof context, .share = GDN_ALL_SHARES};
  static const gdn_limits limits = {.struct_size = sizeof limits, .sequences = 1};

  gdn_config found_config;
  gdn_call found_call;
  gdn_context found_context;
  gdn_limits found_limits;
  gdn_config_init(&found_config, sizeof found_config);
  gdn_call_init(&found_call, sizeof found_call);
  gdn_context_init(&found_context, sizeof found_context);
  gdn_limits_init(&found_limits, sizeof found_limits);
  const int scale_is_nan = isnan(found_config.scale);
  found_config.scale = 0;
  if (scale_is_nan && same_bytes(&found_config, &config, THROUGH(gdn_config, l2norm_floor)) &&
      same_bytes(&found_call, &call, THROUGH(gdn_call, d_dt_bias)) &&
      same_bytes(&found_context, &context, THROUGH(gdn_context, status_word)) &&
      same_bytes(&found_limits, &limits, THROUGH(gdn_limits, backward))) {
    return 0;
  }
  puts("a default changed");
  return 1;
}
