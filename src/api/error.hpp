// The text behind gdn_last_error. A run may neither allocate nor throw, so checks return bool.
#pragma once

#include <gdnkit/gdn.h>

#include <concepts>
#include <cstdint>
#include <span>
#include <type_traits>

namespace gdn {

// Appends to this thread's message, and cuts off what does not fit.
class Message {
 public:
  // Discards the previous message.
  static Message start();

  Message& operator<<(const char* text);
  Message& operator<<(double number);
  Message& operator<<(std::span<const int64_t> shape);

  template <std::integral Int>
  Message& operator<<(Int number) {
    if constexpr (std::is_signed_v<Int>) return append_signed(number);
    return append_unsigned(number);
  }

 private:
  Message() = default;
  Message& append_signed(long long number);
  Message& append_unsigned(unsigned long long number);
};

// Records why an argument is refused. Always false.
template <class... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] bool refuse(Parts... parts) {
  Message message = Message::start();
  (message << ... << parts);
  return false;
}

template <class... Parts>
[[nodiscard]] gdn_status fail(gdn_status status, Parts... parts) {
  static_cast<void>(refuse(parts...));
  return status;
}

inline gdn_status status_of(bool accepted) { return accepted ? GDN_OK : GDN_INVALID_ARGUMENT; }

[[nodiscard]] inline bool check_not_null(const char* name, const void* pointer) {
  return pointer != nullptr || refuse(name, ": found NULL, expected a pointer");
}

[[nodiscard]] inline bool check_range(const char* name, int64_t value, int64_t low, int64_t high) {
  return (value >= low && value <= high) ||
         refuse(name, ": found ", value, ", expected ", low, " to ", high);
}

}  // namespace gdn
