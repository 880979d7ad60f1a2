/* A C program that adds the node, built against an installed gdnkit. */
#include <gdnkit/gdn_ggml.h>
#include <stdio.h>

int main(void) {
  const struct ggml_init_params params = {1 << 20, NULL, true};
  struct ggml_context* ctx = ggml_init(params);
  struct ggml_tensor* x = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 64, 2, 5, 1);
  struct ggml_tensor* gate = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 1, 2, 5, 1);
  struct ggml_tensor* state = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 64, 64, 2, 1);
  const struct ggml_tensor* node = gdn_ggml_newest_first(ctx, x, x, x, gate, gate, state, 3);
  if (node == NULL) fprintf(stderr, "%s\n", gdn_ggml_last_error());
  const bool right = node != NULL && node->ne[1] == 5 + 3 * 64;
  ggml_free(ctx);
  return right ? 0 : 1;
}
