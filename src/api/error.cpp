#include "api/error.hpp"

#include <cstdio>
#include <cstring>

namespace gdn {
namespace {

constexpr size_t kCapacity = 1024;
thread_local char last_error[kCapacity];

template <class Value>
void append(const char* format, Value value) {
  const size_t used = std::strlen(last_error);
  std::snprintf(last_error + used, kCapacity - used, format, value);
}

}  // namespace

Message Message::start() {
  last_error[0] = '\0';
  return {};
}

Message& Message::operator<<(const char* text) {
  append("%.200s", text);  // a caller's overlong name must leave room for the rest
  return *this;
}

Message& Message::operator<<(double number) {
  append("%g", number);
  return *this;
}

Message& Message::operator<<(std::span<const int64_t> shape) {
  *this << "[";
  for (size_t axis = 0; axis < shape.size(); ++axis) *this << (axis > 0 ? ", " : "") << shape[axis];
  return *this << "]";
}

Message& Message::append_signed(long long number) {
  append("%lld", number);
  return *this;
}

Message& Message::append_unsigned(unsigned long long number) {
  append("%llu", number);
  return *this;
}

}  // namespace gdn

const char* gdn_last_error() { return gdn::last_error; }
