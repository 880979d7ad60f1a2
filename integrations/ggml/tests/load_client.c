/* Loads the client late and privately, as Python's ctypes loads libllama. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  void* module = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (module == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  int (*run_client)(const char*) = (int (*)(const char*))dlsym(module, "run_client");
  return run_client(argv[2]);
}
