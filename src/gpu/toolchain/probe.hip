// Shows whether the compiler, its linker and the HIP headers can build what the kernels use.
#include <hip/hip_runtime_api.h>

#include <bit>
#include <span>

static_assert(__clang_major__ >= 17,
              "older versions lack an accurate expf without device libraries");

__attribute__((global)) void probe(float* x) { *x = __builtin_expf(*x); }
