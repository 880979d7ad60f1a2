// No operation allocates, not even a refused one. This is a program of its own because it
// replaces glibc's allocator entries, through which operator new and OpenMP go too.
#include <atomic>
#include <cstdio>

#include "rig.hpp"

namespace {

std::atomic<int> allocations;

void* counted(void* pointer) {
  ++allocations;
  return pointer;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) noexcept { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* old, size_t bytes) noexcept { return counted(__libc_realloc(old, bytes)); }
void* memalign(size_t alignment, size_t bytes) noexcept {
  return counted(__libc_memalign(alignment, bytes));
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }
int posix_memalign(void** pointer, size_t alignment, size_t bytes) noexcept {
  *pointer = memalign(alignment, bytes);
  return *pointer == nullptr ? 1 : 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace api_test {
namespace {

bool runs_without_allocating(const char* kernel, int threads, bool compact) {
  const int before_the_rig = allocations;
  Rig rig = full_rig();
  if (compact) rig.with_compact_pool(GDN_STORAGE_INT16, 2);
  force(rig.config, kernel);
  rig.context.threads = threads;
  rig.prepare();
  Rig training = plain_rig();
  force(training.config, kernel);
  training.context.threads = threads;
  training.with_gradients().prepare();
  bool fine = allocations > before_the_rig;                       // the counter works
  if (threads > 1) fine &= rig.perform(gdn_normalize) == GDN_OK;  // OpenMP starts its team

  const int before = allocations;
  for (const Operation operation : kOperations) fine &= rig.perform(operation) == GDN_OK;
  fine &= training.perform(gdn_backward) == GDN_OK;
  --rig.call.q.bytes;
  fine &= rig.perform(gdn_run) == GDN_INVALID_ARGUMENT;
  const int made = allocations - before;
  std::printf("%s, %d thread(s): %d allocations\n", kernel, threads, made);
  return fine && made == 0;
}

}  // namespace
}  // namespace api_test

int main() try {
  bool fine = true;
  for (const int threads : {1, 2}) {
    for (const char* kernel : api_test::cpu_kernel_names()) {
      for (const bool compact : {false, true}) {
        fine &= api_test::runs_without_allocating(kernel, threads, compact);
      }
    }
  }
  return fine ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
