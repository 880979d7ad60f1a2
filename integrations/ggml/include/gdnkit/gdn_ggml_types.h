/* The part of gdn_ggml.h that needs no header of ggml's. */
#ifndef GDNKIT_GDN_GGML_TYPES_H
#define GDNKIT_GDN_GGML_TYPES_H

#include <stdint.h>

/* The states that follow the outputs in a result. */
typedef enum gdn_ggml_form {
  /* ggml 0.15 and later: K slots of [S, S, Hv, N]. Slot s holds the state s tokens before the end.
   * With fewer tokens than K, the slots left over are not written. */
  GDN_GGML_NEWEST_FIRST = 0,
  /* Earlier ggml: the same slots in reverse. The state is [S S Hv, K, N], and its first row read.
   */
  GDN_GGML_OLDEST_FIRST = 1,
  /* lucebox: the final state, then the state after each token, [S, S, Hv, T, N]. */
  GDN_GGML_PER_TOKEN = 2
} gdn_ggml_form;

/* `count` indices of tokens or slots, on a grid, and the one with number m. */
typedef struct gdn_ggml_positions {
  int64_t count, first, width, step, stride;
} gdn_ggml_positions;
#define GDN_GGML_POSITION(p, m) \
  ((p).first + (m) / (p).width * (p).step + (m) % (p).width * (p).stride)

#endif /* GDNKIT_GDN_GGML_TYPES_H */
