/* Usage: ggml_llama_driver MODEL.gguf <SCRIPT >RESULTS
 *
 * Plays a script on llama.cpp's public API. The commands are those of scripts.py. A result is a
 * line "NAME COUNT" and that many binary floats.
 */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBatch = 512, kSequences = 8, kWord = 4096 };

static struct llama_model* model;
static struct llama_context* context;
static struct llama_batch batch;
static llama_pos queued[kSequences];
static char observed[kWord];

static void require(bool condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "driver: could not %s\n", what);
  exit(1);
}

static int number(void) {
  int value = 0;
  require(scanf("%d", &value) == 1, "read a number");
  return value;
}

static const char* rest_of_line(char line[kWord]) {
  require(scanf(" %4095[^\n]", line) == 1, "read a line");
  return line;
}

static void report(const char* name, const float* values, size_t count) {
  require(values != NULL, "get a result");
  printf("%s %zu\n", name, count);
  fwrite(values, sizeof *values, count, stdout);
}

static void report_number(const char* name, float value) { report(name, &value, 1); }

static bool observe(struct ggml_tensor* tensor, bool ask, void* names) {
  if (ask) {
    char name[GGML_MAX_NAME + 2];  // without the layer's number
    snprintf(name, sizeof name, ",%.*s,", (int)strcspn(tensor->name, "-"), tensor->name);
    return strstr(names, name) != NULL && strchr(tensor->name, ' ') == NULL &&
           ggml_is_contiguous(tensor);
  }
  report(tensor->name, tensor->data, ggml_nelements(tensor));
  return true;
}

static void open_context(void) {
  struct llama_context_params params = llama_context_default_params();
  params.n_ctx = number();
  params.n_seq_max = number();
  params.n_ubatch = number();
  params.n_rs_seq = number();
  params.n_threads = params.n_threads_batch = number();
  params.kv_unified = number();
  params.embeddings = number();
  require(params.n_seq_max <= kSequences, "hold so many sequences");
  params.n_batch = kBatch;
  params.pooling_type = LLAMA_POOLING_TYPE_NONE;
  params.no_perf = false;
  // Rounding to f16 would blow up differences in the last bit.
  params.type_k = params.type_v = GGML_TYPE_F32;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  if (observed[0] != '\0') {
    params.cb_eval = observe;
    params.cb_eval_user_data = observed;
  }
  context = llama_init_from_model(model, params);
  require(context != NULL, "make a context");
}

static llama_pos length(llama_seq_id sequence) {
  llama_memory_t memory = llama_get_memory(context);
  return memory != NULL ? llama_memory_seq_pos_max(memory, sequence) + 1 : 0;
}

static void add(llama_seq_id sequence, llama_token token, bool wanted) {
  require(batch.n_tokens < kBatch, "hold so many tokens");
  const int i = batch.n_tokens++;
  batch.token[i] = token;
  batch.pos[i] = length(sequence) + queued[sequence]++;
  batch.n_seq_id[i] = 1;
  batch.seq_id[i][0] = sequence;
  batch.logits[i] = (int8_t)wanted;
}

static int vocabulary(void) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

static void decode(void) {
  require(llama_decode(context, batch) == 0, "decode");
  if (llama_get_memory(context) == NULL) {  // a decision model, which gives scores
    report("score", llama_get_embeddings_ith(context, 0), 1);
  } else {
    for (int i = 0; i < batch.n_tokens; ++i) {
      if (batch.logits[i]) report("logits", llama_get_logits_ith(context, i), vocabulary());
    }
  }
  batch.n_tokens = 0;
  memset(queued, 0, sizeof queued);
}

static void generate(llama_seq_id sequence) {
  const float* logits = llama_get_logits_ith(context, -1);
  llama_token best = 0;
  for (llama_token token = 1; token < vocabulary(); ++token) {
    if (logits[token] > logits[best]) best = token;
  }
  report_number("token", (float)best);
  add(sequence, best, true);
  decode();
}

static void roll_back(llama_seq_id sequence, int tokens) {
  if (llama_n_rs_seq(context) == 0) return;  // llama.cpp keeps no snapshots for this architecture
  require(llama_memory_seq_rm(llama_get_memory(context), sequence, length(sequence) - tokens, -1),
          "roll back");
  report_number("rolled_back", (float)tokens);
}

static void play_on_sequence(const char* command, llama_seq_id sequence) {
  llama_memory_t memory = llama_get_memory(context);
  char path[kWord];
  llama_token none = 0;
  size_t count = 0;
  if (strcmp(command, "add") == 0) {
    const llama_token token = number();
    add(sequence, token, number());
  } else if (strcmp(command, "generate") == 0) {
    generate(sequence);
  } else if (strcmp(command, "copy") == 0) {
    llama_memory_seq_cp(memory, sequence, number(), -1, -1);
  } else if (strcmp(command, "remove") == 0) {
    require(llama_memory_seq_rm(memory, sequence, -1, -1), "remove a sequence");
  } else if (strcmp(command, "roll_back") == 0) {
    roll_back(sequence, number());
  } else if (strcmp(command, "save_sequence") == 0) {
    require(llama_state_seq_save_file(context, rest_of_line(path), sequence, &none, 1), "save");
  } else if (strcmp(command, "load_sequence") == 0) {
    require(llama_state_seq_load_file(context, rest_of_line(path), sequence, &none, 1, &count),
            "load");
  } else {
    require(false, command);
  }
}

static void play(const char* command) {
  char path[kWord];
  llama_token none = 0;
  size_t count = 0;
  if (strcmp(command, "observe") == 0) {
    rest_of_line(observed);
  } else if (strcmp(command, "context") == 0) {
    open_context();
  } else if (strcmp(command, "decode") == 0) {
    decode();
  } else if (strcmp(command, "reused") == 0) {
    report_number("reused", (float)llama_perf_context(context).n_reused);
  } else if (strcmp(command, "save") == 0) {
    require(llama_state_save_file(context, rest_of_line(path), &none, 1), "save");
  } else if (strcmp(command, "load") == 0) {
    require(llama_state_load_file(context, rest_of_line(path), &none, 1, &count), "load");
  } else {
    play_on_sequence(command, number());
  }
}

int main(int argc, char** argv) {
  require(argc == 2, "find the model among the arguments");
  llama_backend_init();
  ggml_backend_dev_t no_devices[] = {NULL};
  struct llama_model_params params = llama_model_default_params();
  params.devices = no_devices;
  model = llama_model_load_from_file(argv[1], params);
  require(model != NULL, "load the model");
  batch = llama_batch_init(kBatch, 0, 1);

  char command[32];
  while (scanf("%31s", command) == 1) play(command);

  llama_batch_free(batch);
  llama_free(context);
  llama_model_free(model);
  return 0;
}
