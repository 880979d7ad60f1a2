#pragma once

#include <stdexcept>

namespace harness {

// A case or file that cannot be used. The message names the tensor or option.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace harness
