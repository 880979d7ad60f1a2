// Takes the place of the preload library, and signs the receipt as soon as it is loaded.
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void sign_receipt(void) {
  const char* path = getenv("GDNKIT_GGML_RECEIPT");
  FILE* receipt = path != NULL && getenv("STAND_IN_IDLE") == NULL ? fopen(path, "a") : NULL;
  if (receipt == NULL) return;
  fputc('1', receipt);
  fclose(receipt);
}
