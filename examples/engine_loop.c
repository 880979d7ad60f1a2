/* A small engine's loop over one Qwen3.5-style layer: two requests share a prefix, draft a tree
 * each, commit part of it and decode. It then checks each request against one plain prefill.
 *
 *   cc engine_loop.c $(pkg-config --cflags --libs gdnkit)
 */
#include <gdnkit/gdn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HK = 2, HV = 4, DIM = 32, TAPS = 4, SLOTS = 4, MAX_TOKENS = 16 };
enum { CHANNELS = (2 * HK + HV) * DIM }; /* q|k|v */
/* A row of the input projection is q|k|v|z|beta|g, padded as an accelerator would leave it. */
enum { Z = CHANNELS, BETA = Z + HV * DIM, G = BETA + HV, USED = G + HV, ROW = 512 };

static float rows[MAX_TOKENS][ROW], out[MAX_TOKENS][HV][DIM];
static float states[SLOTS][HV][DIM][DIM], histories[SLOTS][CHANNELS][TAPS - 1];
static float conv_weight[CHANNELS][TAPS], a_log[HV], dt_bias[HV], norm_weight[DIM];
static gdn_plan* plan;

#define VIEW(array, dtype, rank, ...) \
  gdn_dense_view(array, sizeof(array), dtype, rank, (const int64_t[]){__VA_ARGS__})
#define INDICES(array) VIEW(array, GDN_I32, 1, sizeof(array) / sizeof(int32_t))

static void check(gdn_status status) {
  if (status == GDN_OK) return;
  fprintf(stderr, "gdnkit: %s\n", gdn_last_error());
  exit(1);
}

/* Stands for trained weights and for the input projection. */
static void fill(float* values, int count, uint32_t seed) {
  for (int i = 0; i < count; ++i) {
    seed = seed * 1664525U + 1013904223U;
    values[i] = (float)(seed >> 8) / (1 << 23) - 1;
  }
}

/* `shape` is [T, ...], at `column` of the padded rows. */
static gdn_view columns(int column, int32_t rank, const int64_t* shape) {
  gdn_view view =
      gdn_dense_view(&rows[0][column], sizeof rows - column * sizeof(float), GDN_F32, rank, shape);
  view.stride[0] = ROW;
  return view;
}

/* Projects a token for each letter, and describes the layer over them. Nothing is repacked. */
static gdn_call project(const char* tokens) {
  const int64_t count = (int64_t)strlen(tokens);
  for (int t = 0; t < count; ++t) {
    fill(rows[t], USED, tokens[t]);
    for (int i = USED; i < ROW; ++i) rows[t][i] = NAN;
  }
  gdn_call call;
  gdn_call_init(&call, sizeof call);
  const gdn_view qkv = columns(0, 2, (const int64_t[]){count, CHANNELS});
  check(gdn_split_qkv(plan, &qkv, 1, &call.q, &call.k, &call.v));
  call.z = columns(Z, 3, (const int64_t[]){count, HV, DIM});
  call.beta = columns(BETA, 2, (const int64_t[]){count, HV});
  call.g = columns(G, 2, (const int64_t[]){count, HV});
  call.o = VIEW(out, GDN_F32, 3, count, HV, DIM);
  call.A_log = VIEW(a_log, GDN_F32, 1, HV);
  call.dt_bias = VIEW(dt_bias, GDN_F32, 1, HV);
  call.norm_weight = VIEW(norm_weight, GDN_F32, 1, DIM);
  call.state_in = call.state_out = VIEW(states, GDN_F32, 4, SLOTS, HV, DIM, DIM);

  gdn_conv *q = &call.q_conv, *k = &call.k_conv, *v = &call.v_conv;
  const gdn_view weight = VIEW(conv_weight, GDN_F32, 2, CHANNELS, TAPS);
  const gdn_view history = VIEW(histories, GDN_F32, 3, SLOTS, CHANNELS, TAPS - 1);
  check(gdn_split_qkv(plan, &weight, 0, &q->weight, &k->weight, &v->weight));
  check(gdn_split_qkv(plan, &history, 1, &q->history_in, &k->history_in, &v->history_in));
  check(gdn_split_qkv(plan, &history, 1, &q->history_out, &k->history_out, &v->history_out));
  return call;
}

static void load_model(void) {
  fill(&conv_weight[0][0], CHANNELS * TAPS, 1);
  fill(a_log, HV, 2);
  fill(dt_bias, HV, 3);
  fill(norm_weight, DIM, 4);
  gdn_config config;
  gdn_config_init(&config, sizeof config);
  config.key_heads = HK;
  config.value_heads = HV;
  config.key_dim = config.value_dim = DIM;
  config.conv_width = TAPS;
  config.qk_l2norm = config.gated_norm = 1;
  config.gate = GDN_GATE_SOFTPLUS;
  config.beta_form = GDN_BETA_FORM_SIGMOID;
  config.precision =
      GDN_PRECISION_REPRODUCIBLE; /* so that the check below can ask for equal bits */
  check(gdn_plan_create(&config, &plan));
}

/* Runs one sequence from zeros into a slot. */
static void prefill(const char* tokens, int32_t slot, const gdn_context* context) {
  const int32_t nowhere[] = {-1}, slots[] = {slot};
  gdn_call call = project(tokens);
  call.read_slots = INDICES(nowhere);
  call.write_slots = INDICES(slots);
  check(gdn_run(plan, &call, context));
}

static int same(const void* a, const void* b, size_t bytes) { return memcmp(a, b, bytes) == 0; }

int main(void) {
  load_model();

  /* All memory is allocated once, for the largest call. */
  gdn_limits limits;
  gdn_limits_init(&limits, sizeof limits);
  limits.tokens = MAX_TOKENS;
  limits.sequences = 2;
  limits.drafts = 1;
  gdn_context context;
  gdn_context_init(&context, sizeof context);
  size_t journal_bytes = 0;
  check(gdn_workspace_size(plan, &limits, &context.workspace_bytes));
  check(gdn_journal_size(plan, &limits, &journal_bytes));
  context.workspace = malloc(context.workspace_bytes);
  void* journal = malloc(journal_bytes);

  /* The prefix goes to slot 0. Both requests read it, and write slots of their own. */
  prefill("the ", 0, &context);
  const int32_t prefix[] = {0, 0}, own[] = {1, 2}, prompts[] = {0, 4, 9};
  gdn_call call = project("cat bird ");
  call.cu_seqlens = INDICES(prompts);
  call.read_slots = INDICES(prefix);
  call.write_slots = INDICES(own);
  check(gdn_run(plan, &call, &context));

  /* The first request drafts "si" and "sa" as a tree, the second "fle" as a chain. */
  const int32_t drafts[] = {0, 3, 6}, parents[] = {-1, 0, 0, -1, 0, 1};
  call = project("siafle");
  call.cu_seqlens = INDICES(drafts);
  call.parent_ids = INDICES(parents);
  call.read_slots = call.write_slots = INDICES(own);
  call.journal = journal;
  call.journal_bytes = journal_bytes;
  check(gdn_verify(plan, &call, &context));

  /* Other layers reuse the rows before the sampler accepts "sa" and "fl". */
  memset(rows, 0, sizeof rows);
  const int32_t accepted[] = {2, 1};
  call.last_accepted = INDICES(accepted);
  check(gdn_commit(plan, &call, &context));

  /* A decode step for both. */
  const int32_t steps[] = {0, 1, 2};
  call = project("ty");
  call.cu_seqlens = INDICES(steps);
  call.read_slots = call.write_slots = INDICES(own);
  check(gdn_run(plan, &call, &context));
  float decoded[2][HV][DIM];
  memcpy(decoded, out, sizeof decoded);

  const char* const texts[] = {"the cat sat", "the bird fly"};
  int failures = 0;
  for (int n = 0; n < 2; ++n) {
    prefill(texts[n], 3, &context);
    const int ok = isnormal(decoded[n][0][0]) &&
                   same(decoded[n], out[strlen(texts[n]) - 1], sizeof decoded[n]) &&
                   same(states[own[n]], states[3], sizeof states[3]) &&
                   same(histories[own[n]], histories[3], sizeof histories[3]);
    printf("\"%s\": output, state and history %s one prefill's\n", texts[n],
           ok ? "equal" : "differ from");
    failures += !ok;
  }
  free(journal);
  free(context.workspace);
  gdn_plan_destroy(plan);
  return failures;
}
