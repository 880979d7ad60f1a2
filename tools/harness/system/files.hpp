// Whole files, read without a copy and replaced in one step. Failures throw BadInput.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "harness/bad_input.hpp"

namespace harness {

// Only the pages that are looked at are read, so a huge file with a bad header costs nothing.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

// Returns read(), and puts the path before the message of any BadInput.
template <class Read>
auto naming_file(const std::string& path, const Read& read) {
  try {
    return read();
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

// False if either is missing.
bool is_same_file(const std::string& one, const std::string& other);
bool is_standard_output(const std::string& path);

// Afterwards the path holds all the pieces or, after any failure, what it held before. Links are
// followed. A pipe, a device or a standard stream is simply written to.
void replace_file(const std::string& path, const std::vector<std::string_view>& pieces);

}  // namespace harness
