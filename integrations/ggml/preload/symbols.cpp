#include "symbols.hpp"

#include <dlfcn.h>
#include <link.h>

#include <vector>

namespace gdn::ggml {
namespace {

Dl_info library_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info : Dl_info{};
}

// Searches its dependencies too. It is never closed, so that what was found stays loaded.
void* find_in(const char* library, const char* name) {
  void* handle = library != nullptr ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return nullptr;
  void* address = dlsym(handle, name);
  const void* ours = library_at(reinterpret_cast<void*>(find_symbol)).dli_fbase;
  if (address != nullptr && library_at(address).dli_fbase != ours) return address;
  dlclose(handle);
  return nullptr;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> names;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &names);
  return names;
}

}  // namespace

// In the dynamic linker's order: the global scope, then the caller's own dependencies.
void* find_symbol(const void* call_site, const char* name) {
  if (void* address = dlsym(RTLD_NEXT, name)) return address;
  if (void* address = find_in(library_at(call_site).dli_fname, name)) return address;
  // After a tail call the site lies in the caller's caller.
  for (const std::string& library : loaded_libraries()) {
    if (void* address = find_in(library.c_str(), name)) return address;
  }
  return nullptr;
}

}  // namespace gdn::ggml
