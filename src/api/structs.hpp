// Argument structs start with their size, so a caller may be older or newer than the library.
#pragma once

#include <gdnkit/gdn.h>

#include <algorithm>
#include <cstring>

#include "api/error.hpp"

namespace gdn {

void set_defaults(gdn_config& config);
void set_defaults(gdn_call& call);
void set_defaults(gdn_context& context);
void set_defaults(gdn_limits& limits);
void set_defaults(gdn_kernel_info& info);

// Refuses NULL, an impossible size, and a newer struct that sets fields past `known_size`.
[[nodiscard]] bool check_struct(const char* name, const void* given, size_t known_size);

// The caller's struct with all of this version's fields, or null if it is refused.
// Only a shorter struct is copied, into `spare`.
template <class Struct>
[[nodiscard]] const Struct* complete(const char* name, const Struct* given, Struct& spare) {
  if (!check_struct(name, given, sizeof(Struct))) return nullptr;
  size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size >= sizeof(Struct)) return given;
  set_defaults(spare);
  std::memcpy(&spare, given, size);
  return &spare;
}

// Copies back the fields that the caller's struct has.
template <class Struct>
void write_back(Struct value, Struct* given) {
  std::memcpy(&value.struct_size, given, sizeof(size_t));
  std::memcpy(given, &value, std::min(value.struct_size, sizeof(Struct)));
}

}  // namespace gdn
