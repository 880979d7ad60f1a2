#include "shell.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace testing_cli {

namespace fs = std::filesystem;

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "exit status " << outcome.status << "\n" << outcome.out << outcome.err;
}

Shell::Shell() {
  std::string name = fs::temp_directory_path() / "gdnkit-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  directory_ = name;
  fs::create_directory_symlink(GDNKIT_CASES, directory_ / "cases");
}

Shell::~Shell() {
  std::error_code ignored;
  fs::remove_all(directory_, ignored);
}

Outcome Shell::gdnkit(const std::string& arguments, const std::string& before) const {
  return execute(before + " " GDNKIT_COMMAND " " + arguments);
}

Outcome Shell::execute(const std::string& commands) const {
  const std::string line = "cd '" + directory_.string() + "' && unset GDNKIT_KERNEL && { " +
                           commands + "; } >.out 2>.err";
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read(".out"), read(".err")};
}

std::string Shell::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path(name), std::ios::binary).rdbuf();
  return bytes.str();
}

void Shell::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(path(name), std::ios::binary) << bytes;
}

harness::TensorFile Shell::load(const std::string& name) const {
  return harness::read_safetensors(path(name));
}

void Shell::save(const std::string& name, const harness::TensorFile& file) const {
  write(name, harness::serialize(file));
}

std::vector<std::string> Shell::files() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory_)) {
    const std::string name = entry.path().filename();
    if (name != "cases" && name != ".out" && name != ".err") names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace testing_cli
