// A directory of its own, in which a test writes files and starts the command.
#pragma once

#include <filesystem>
#include <ostream>

#include "harness/cases/case_file.hpp"

namespace testing_cli {

struct Outcome {
  int status;
  std::string out;
  std::string err;

  [[nodiscard]] bool prints(const std::string& text) const {
    return out.find(text) != std::string::npos;
  }
  // Exit status 2, with the text in the message.
  [[nodiscard]] bool refuses(const std::string& text) const {
    return status == 2 && err.find(text) != std::string::npos;
  }
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

class Shell {
 public:
  Shell();  // with the project's case files under cases/
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell();

  // `before` goes in front on the shell's line, to set the environment or a limit.
  [[nodiscard]] Outcome gdnkit(const std::string& arguments, const std::string& before = "") const;
  [[nodiscard]] Outcome execute(const std::string& commands) const;

  [[nodiscard]] std::string path(const std::string& name) const { return directory_ / name; }
  [[nodiscard]] std::string read(const std::string& name) const;
  void write(const std::string& name, const std::string& bytes) const;
  [[nodiscard]] harness::TensorFile load(const std::string& name) const;
  void save(const std::string& name, const harness::TensorFile& file) const;
  [[nodiscard]] std::vector<std::string> files() const;  // those that the test and command made

 private:
  std::filesystem::path directory_;
};

}  // namespace testing_cli
