#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

#include "harness/system/process.hpp"

namespace harness {

size_t physical_memory_bytes() { return sysconf(_SC_PHYS_PAGES) * page_bytes(); }

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

Memory reserve_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { munmap(start, bytes); }};
}

void open_pages(std::byte* first, size_t bytes) {
  if (mprotect(first, bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

void set_variable(const char* name, const char* value) {
  value != nullptr ? setenv(name, value, 1) : unsetenv(name);
}

bool errors_go_to_a_terminal() { return isatty(STDERR_FILENO) != 0; }

void print_utf8() {}  // paths are printed as the bytes that they came as

}  // namespace harness
