// Shows whether nvcc and the host compiler can build what the kernels use.
#include <bit>
#include <span>

struct Arguments {
  float* x;
};

__global__ void probe(const __grid_constant__ Arguments arguments) {
  *arguments.x = expf(*arguments.x);
}
