// An engine as MSVC would build it. It has no C runtime, since Microsoft's is not at hand.
#include <gdnkit/gdn.h>

extern "C" {
int _fltused;  // what the compiler expects of the runtime
void ExitProcess(unsigned status);
}

namespace {

char workspace[1 << 23];
gdn_call call;

// With q = k = 1, no decay and beta = 0.5, each token moves a head's state halfway to its value.
bool runs_on_two_threads() {
  static float ones[3] = {1, 1, 1}, v[6] = {8, 16, 8, 16, 8, 16}, o[6];
  static float beta[6] = {0.5, 0.5, 0.5, 0.5, 0.5, 0.5};
  static const int64_t keys[] = {3, 1, 1}, values[] = {3, 2, 1};
  gdn_config config;
  gdn_config_init(&config, sizeof config);
  config.key_heads = config.key_dim = config.value_dim = 1;
  gdn_plan* plan = nullptr;
  if (gdn_plan_create(&config, &plan) != GDN_INVALID_ARGUMENT || gdn_last_error()[0] != 'v') {
    return false;
  }
  config.value_heads = 2;
  config.scale = 2;
  if (gdn_plan_create(&config, &plan) != GDN_OK) return false;

  gdn_call_init(&call, sizeof call);
  call.q = call.k = gdn_dense_view(ones, sizeof ones, GDN_F32, 3, keys);
  call.v = gdn_dense_view(v, sizeof v, GDN_F32, 3, values);
  call.beta = gdn_dense_view(beta, sizeof beta, GDN_F32, 2, values);
  call.o = gdn_dense_view(o, sizeof o, GDN_F32, 3, values);
  gdn_context context;
  gdn_context_init(&context, sizeof context);
  context.workspace = workspace;
  context.workspace_bytes = sizeof workspace;
  context.threads = 2;
  const gdn_status status = gdn_run(plan, &call, &context);
  gdn_plan_destroy(plan);
  return status == GDN_OK && o[0] == 8 && o[2] == 12 && o[4] == 14 && o[5] == 28;
}

}  // namespace

extern "C" void start() { ExitProcess(runs_on_two_threads() ? 0 : 1); }
