#include <io.h>
#include <windows.h>

#include <cstdio>
#include <cstdlib>
#include <new>

#include "harness/system/process.hpp"

namespace harness {

size_t physical_memory_bytes() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

size_t page_bytes() {
  SYSTEM_INFO info{};
  GetSystemInfo(&info);
  return info.dwPageSize;
}

Memory reserve_pages(size_t bytes) {
  void* pages = VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS);
  if (pages == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages),
          [](std::byte* start) { VirtualFree(start, 0, MEM_RELEASE); }};
}

void open_pages(std::byte* first, size_t bytes) {
  if (VirtualAlloc(first, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) throw std::bad_alloc();
}

void set_variable(const char* name, const char* value) {
  _putenv_s(name, value != nullptr ? value : "");
}

bool errors_go_to_a_terminal() { return _isatty(_fileno(stderr)) != 0; }

// The code page belongs to the console, which outlives this program.
void print_utf8() {
  static const UINT kBefore = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] {
    std::fflush(nullptr);
    SetConsoleOutputCP(kBefore);
  });
  const PHANDLER_ROUTINE on_ctrl_c = [](DWORD /*event*/) -> BOOL {
    SetConsoleOutputCP(kBefore);
    return FALSE;  // and the program ends as usual
  };
  SetConsoleCtrlHandler(on_ctrl_c, TRUE);
}

}  // namespace harness
