// ggml's functions in the program that the library was preloaded into. They are found at run time,
// because linking would tie the library to one ggml and load that into every process, and because
// Python loads ggml late and privately.
#pragma once

#include <string>

namespace gdn::ggml {

// The function that code at `call_site` would have reached without this library, or null.
void* find_symbol(const void* call_site, const char* name);

// Converts to a pointer to any function.
struct Symbol {
  void* address;

  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }
};

// Looks up functions, and remembers the first that is missing.
class Symbols {
 public:
  explicit Symbols(const void* call_site) : call_site_(call_site) {}

  Symbol operator[](const char* name) {
    void* address = find_symbol(call_site_, name);
    if (address == nullptr && missing_.empty()) missing_ = name;
    return {address};
  }

  [[nodiscard]] const std::string& missing() const { return missing_; }

 private:
  const void* call_site_;
  std::string missing_;
};

}  // namespace gdn::ggml
