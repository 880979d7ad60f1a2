/* One token on two threads: s = 8 with beta = 0.5 and v = 0 gives o = 4. */
#include <gdnkit/gdn.h>
#include <stdio.h>
#include <stdlib.h>

static gdn_view scalar(float* value, int32_t rank) {
  const int64_t shape[] = {1, 1, 1, 1};
  return gdn_dense_view(value, sizeof *value, GDN_F32, rank, shape);
}

int main(void) {
  float one = 1, zero = 0, half = 0.5F, state = 8, o = 0;
  gdn_config config;
  gdn_config_init(&config, sizeof config);
  config.key_heads = config.value_heads = config.key_dim = config.value_dim = 1;

  gdn_call call;
  gdn_call_init(&call, sizeof call);
  call.q = call.k = scalar(&one, 3);
  call.v = scalar(&zero, 3);
  call.beta = scalar(&half, 2);
  call.state_in = scalar(&state, 4);
  call.o = scalar(&o, 3);

  gdn_limits limits;
  gdn_limits_init(&limits, sizeof limits);
  gdn_context context;
  gdn_context_init(&context, sizeof context);
  limits.threads = context.threads = 2;

  gdn_plan* plan = NULL;
  gdn_status status = gdn_plan_create(&config, &plan);
  if (status == GDN_OK) status = gdn_workspace_size(plan, &limits, &context.workspace_bytes);
  context.workspace = malloc(context.workspace_bytes);
  if (status == GDN_OK) status = gdn_run(plan, &call, &context);
  free(context.workspace);
  gdn_plan_destroy(plan);

  printf("gdnkit %s: o = %g %s\n", gdn_version(), o, gdn_last_error());
  return status == GDN_OK && o == 4 ? 0 : 1;
}
