/* A server's loop over one Qwen3.5-style layer. Every step has the same shapes, as a captured graph
 * needs: the requests at hand, then padding. They fork from a shared prefix, draft into their own
 * slots, verify trees, and one is cancelled before its commit. In the end each is checked against
 * one prefill of its text. The loop runs twice: on plain states, and on a compact pool.
 *
 *   cc engine_loop.c $(pkg-config --cflags --libs gdnkit)
 */
#include <gdnkit/gdn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HK = 2, HV = 4, DIM = 32, TAPS = 4 };
enum { TOKENS = 16, SEQUENCES = 4, DRAFTS = 3 }; /* of every step */
/* Slot 0 holds the prefix, each request has one for each draft, and the last is for the check. */
enum { PREFIX_SLOT = 0, CHECK_SLOT = 1 + SEQUENCES * DRAFTS, SLOTS };
enum { CHANNELS = (2 * HK + HV) * DIM /* q|k|v */, HISTORY = CHANNELS * (TAPS - 1) };
/* A row of the input projection is q|k|v|z|beta|g, padded as an accelerator would leave it. */
enum { Z = CHANNELS, BETA = Z + HV * DIM, G = BETA + HV, USED = G + HV, ROW = 512 };

static float rows[TOKENS][ROW], out[TOKENS][HV][DIM];
static float states[SLOTS][HV][DIM][DIM], histories[SLOTS][HISTORY];
static float conv_weight[CHANNELS][TAPS], a_log[HV], dt_bias[HV], norm_weight[DIM];
static gdn_plan* plan;
static gdn_view pool; /* `states`, or compact slots */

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

/* Describes the layer over the whole buffers. Nothing is repacked. */
static gdn_call describe_layer(void) {
  gdn_call call;
  gdn_call_init(&call, sizeof call);
  const gdn_view qkv = columns(0, 2, (const int64_t[]){TOKENS, CHANNELS});
  check(gdn_split_qkv(plan, &qkv, 1, &call.q, &call.k, &call.v));
  call.z = columns(Z, 3, (const int64_t[]){TOKENS, HV, DIM});
  call.beta = columns(BETA, 2, (const int64_t[]){TOKENS, HV});
  call.g = columns(G, 2, (const int64_t[]){TOKENS, HV});
  call.o = VIEW(out, GDN_F32, 3, TOKENS, HV, DIM);
  call.A_log = VIEW(a_log, GDN_F32, 1, HV);
  call.dt_bias = VIEW(dt_bias, GDN_F32, 1, HV);
  call.norm_weight = VIEW(norm_weight, GDN_F32, 1, DIM);
  call.state_in = call.state_out = call.snapshots = pool;

  gdn_conv *q = &call.q_conv, *k = &call.k_conv, *v = &call.v_conv;
  const gdn_view weight = VIEW(conv_weight, GDN_F32, 2, CHANNELS, TAPS);
  const gdn_view history = VIEW(histories, GDN_F32, 3, SLOTS, CHANNELS, TAPS - 1);
  check(gdn_split_qkv(plan, &weight, 0, &q->weight, &k->weight, &v->weight));
  check(gdn_split_qkv(plan, &history, 1, &q->history_in, &k->history_in, &v->history_in));
  check(gdn_split_qkv(plan, &history, 1, &q->history_out, &k->history_out, &v->history_out));
  check(gdn_split_qkv(plan, &history, 1, &q->snapshots, &k->snapshots, &v->snapshots));
  return call;
}

static void load_model(gdn_precision precision) {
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
  config.precision = precision;
  check(gdn_plan_create(&config, &plan));
}

typedef struct Request {
  int32_t first_slot; /* of its own */
  int32_t slot;       /* the one that holds its state; -1: none yet */
  char text[TOKENS + 1];
  float last_output[HV * DIM];
} Request;

/* The indices of one step. Their addresses stay, and only their values change. */
typedef struct Batch {
  int32_t sequences;
  int32_t bounds[SEQUENCES + 1], reads[SEQUENCES], writes[SEQUENCES], accepted[SEQUENCES];
  int32_t parents[TOKENS], snapshot_at[TOKENS], snapshot_slots[TOKENS];
} Batch;

/* All padding: empty sequences that work in place in slot 0, and tokens that nobody reads. */
static void clear(Batch* batch) {
  memset(batch, 0, sizeof *batch);
  for (int n = 0; n < SEQUENCES; ++n) batch->accepted[n] = -1;
  for (int t = 0; t < TOKENS; ++t) {
    batch->snapshot_at[t] = t;
    batch->snapshot_slots[t] = -1;
    for (int i = 0; i < ROW; ++i) rows[t][i] = NAN;
  }
}

/* Projects a token for each letter, as the batch's next sequence. Returns its first token. */
static int32_t add(Batch* batch, const char* tokens, int32_t read, int32_t write) {
  const int32_t n = batch->sequences++, first = batch->bounds[n];
  const int32_t count = (int32_t)strlen(tokens);
  for (int t = 0; t < count; ++t) fill(rows[first + t], USED, tokens[t]);
  for (int later = n + 1; later <= SEQUENCES; ++later) batch->bounds[later] = first + count;
  batch->reads[n] = read;
  batch->writes[n] = write;
  return first;
}

static gdn_call describe_step(const Batch* batch) {
  gdn_call call = describe_layer();
  call.cu_seqlens = INDICES(batch->bounds);
  call.read_slots = INDICES(batch->reads);
  call.write_slots = INDICES(batch->writes);
  call.snapshot_at = INDICES(batch->snapshot_at);
  call.snapshot_slots = INDICES(batch->snapshot_slots);
  return call;
}

static void keep(Request* request, const char* tokens, size_t count, int32_t last_row) {
  memcpy(strchr(request->text, 0), tokens, count); /* the rest of the text is zeros */
  memcpy(request->last_output, out[last_row], sizeof request->last_output);
}

/* What a request sends in a step: a prompt or a decoded token, or drafts of which some will pass.
 */
typedef struct Turn {
  Request* request;
  const char* tokens;
  int accepted_drafts; /* 0: they are no drafts */
} Turn;

/* Draft t goes to the request's slot t, the one that it reads included. Accepting some of them then
 * takes no call: the request goes on from the last one's slot. */
static void run_step(const Turn* turns, int count, const gdn_context* context) {
  static Batch batch;
  clear(&batch);
  for (int n = 0; n < count; ++n) {
    const Request* request = turns[n].request;
    const int drafts = turns[n].accepted_drafts > 0 ? DRAFTS : 0;
    const int32_t first =
        add(&batch, turns[n].tokens, request->slot, drafts ? -1 : request->first_slot);
    for (int t = 0; t < drafts; ++t) batch.snapshot_slots[first + t] = request->first_slot + t;
  }
  const gdn_call call = describe_step(&batch);
  check(gdn_run(plan, &call, context));

  for (int n = 0; n < count; ++n) {
    Request* request = turns[n].request;
    const int accepted = turns[n].accepted_drafts;
    const int kept = accepted > 0 ? accepted : (int)strlen(turns[n].tokens);
    keep(request, turns[n].tokens, kept, batch.bounds[n] + kept - 1);
    request->slot = request->first_slot + (accepted > 0 ? accepted - 1 : 0);
  }
}

static Request admit(int seat, const Request* prefix) {
  Request request = {1 + seat * DRAFTS, prefix ? prefix->slot : -1, "", {0}};
  if (prefix) memcpy(request.text, prefix->text, sizeof request.text);
  return request;
}

static int close_to(const float* found, const float* expected, int count, double tolerance) {
  double difference = 0, norm = 0;
  for (int i = 0; i < count; ++i) {
    difference += (found[i] - expected[i]) * (double)(found[i] - expected[i]);
    norm += expected[i] * (double)expected[i];
  }
  return norm > 0 && difference <= tolerance * tolerance * norm;
}

static int equals_one_prefill(const Request* request, double tolerance,
                              const gdn_context* context) {
  Request alone = {CHECK_SLOT, -1, "", {0}};
  run_step((const Turn[]){{&alone, request->text, 0}}, 1, context);

  /* One call gives plain states of any pool, as it takes to store or to send them. */
  static float plain[2][HV * DIM * DIM];
  const int32_t slots[] = {request->slot, CHECK_SLOT};
  gdn_call copy;
  gdn_call_init(&copy, sizeof copy);
  copy.state_in = pool;
  copy.read_slots = INDICES(slots);
  copy.state_out = VIEW(plain, GDN_F32, 4, 2, HV, DIM, DIM);
  check(gdn_copy_states(plan, &copy, context));

  const int ok = out[TOKENS - 1][0][0] == 0 &&
                 close_to(request->last_output, alone.last_output, HV * DIM, tolerance) &&
                 close_to(plain[0], plain[1], HV * DIM * DIM, tolerance) &&
                 close_to(histories[request->slot], histories[CHECK_SLOT], HISTORY, 0);
  printf("  \"%s\": output, state and history %s one prefill's\n", request->text,
         ok ? "match" : "differ from");
  return ok;
}

/* Returns how many requests are off by more than `tolerance`. */
static int serve(double tolerance) {
  /* All memory is allocated once. */
  gdn_limits limits;
  gdn_limits_init(&limits, sizeof limits);
  limits.tokens = limits.snapshots = TOKENS;
  limits.sequences = SEQUENCES;
  limits.drafts = 1;
  gdn_context context;
  gdn_context_init(&context, sizeof context);
  size_t journal_bytes = 0;
  check(gdn_workspace_size(plan, &limits, &context.workspace_bytes));
  check(gdn_journal_size(plan, &limits, &journal_bytes));
  context.workspace = malloc(context.workspace_bytes);
  void* journal = malloc(journal_bytes);

  /* Three requests read the prefix's slot, and write their own. */
  Request prefix = {PREFIX_SLOT, -1, "", {0}};
  run_step((const Turn[]){{&prefix, "the ", 0}}, 1, &context);
  Request cat = admit(0, &prefix), bird = admit(1, &prefix), third = admit(2, &prefix);
  run_step((const Turn[]){{&cat, "cat", 0}, {&bird, "bird", 0}, {&third, "ox", 0}}, 3, &context);

  /* Chains of drafts, of which two and one pass, beside a decode. */
  run_step((const Turn[]){{&cat, " sx", 2}, {&bird, " ab", 1}, {&third, " ", 0}}, 3, &context);

  /* Trees need no slot for each draft: "at" or "it", and "ra" or "ro". */
  static Batch trees;
  clear(&trees);
  add(&trees, "aitt", cat.slot, cat.slot);
  add(&trees, "rao", third.slot, third.slot);
  memcpy(trees.parents, (const int32_t[]){-1, -1, 0, 1, -1, 0, 0}, 7 * sizeof(int32_t));
  gdn_call call = describe_step(&trees);
  call.parent_ids = INDICES(trees.parents);
  call.last_accepted = INDICES(trees.accepted);
  call.journal = journal;
  call.journal_bytes = journal_bytes;
  check(gdn_verify(plan, &call, &context));
  trees.accepted[0] = 2;
  keep(&cat, "at", 2, 2);

  /* Before the commit, the third request is cancelled and a new one takes over its slots. */
  trees.writes[1] = -1;
  third = admit(2, NULL);
  run_step((const Turn[]){{&third, "a fox", 0}, {&bird, "fle", 3}}, 2, &context);
  check(gdn_commit(plan, &call, &context));

  run_step((const Turn[]){{&cat, ".", 0}, {&bird, "w", 0}, {&third, " ra", 3}}, 3, &context);

  const Request* const served[] = {&cat, &bird, &third};
  int failures = 0;
  for (int n = 0; n < 3; ++n) failures += !equals_one_prefill(served[n], tolerance, &context);
  free(journal);
  free(context.workspace);
  return failures;
}

int main(void) {
  puts("Plain states, which `reproducible` makes equal to the bit:");
  load_model(GDN_PRECISION_REPRODUCIBLE);
  pool = VIEW(states, GDN_F32, 4, SLOTS, HV, DIM, DIM);
  int failures = serve(0);
  gdn_plan_destroy(plan);

  puts("A compact int16 pool, within 1e-3:");
  load_model(GDN_PRECISION_PRECISE);
  size_t slot_bytes = 0;
  check(gdn_slot_size(plan, GDN_STORAGE_INT16, 4, &slot_bytes));
  pool = gdn_dense_view(calloc(SLOTS, slot_bytes), SLOTS * slot_bytes, GDN_BYTES, 2,
                        (const int64_t[]){SLOTS, (int64_t)slot_bytes});
  failures += serve(1e-3);
  free(pool.data);
  gdn_plan_destroy(plan);
  return failures;
}
