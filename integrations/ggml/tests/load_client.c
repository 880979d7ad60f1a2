/* Loads the client late and privately, as Python's ctypes loads libllama. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  void* module = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (module == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  if (strcmp(argv[2], "tail-call") == 0) {
    // To the preload library this is a call from a file that does not link to ggml.
    void (*set_callback)(void*, void*, void*) =
        (void (*)(void*, void*, void*))dlsym(RTLD_DEFAULT, "ggml_backend_sched_set_eval_callback");
    set_callback(((void* (*)(void))dlsym(module, "new_scheduler"))(), NULL, NULL);
    return puts("reached the scheduler") < 0;
  }
  int (*run_client)(const char*) = (int (*)(const char*))dlsym(module, "run_client");
  return run_client(argv[2]);
}
