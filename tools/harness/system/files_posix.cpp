#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "harness/system/files.hpp"

namespace harness {
namespace {

using Pieces = std::vector<std::string_view>;

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : fd_(open(path.c_str(), flags, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    const int error = errno;
    if (fd_ >= 0) close(fd_);
    errno = error;
  }
  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

[[noreturn]] void fail(const char* verb, const std::string& path, int error) {
  throw BadInput(verb + (" " + path) + ": " + std::strerror(error));
}

// With its last slash; empty for the current one.
std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

bool write_all(int file, const Pieces& pieces) {
  if (file < 0) return false;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest.remove_prefix(written);
    }
  }
  return true;
}

// Where the file system allows it, the file gets its name only once it is whole, so that not even
// a killed process leaves a partial one.
bool create_whole(const std::string& path, const Pieces& pieces) {
#ifdef O_TMPFILE
  const Descriptor unnamed(directory_of(path) + ".", O_TMPFILE | O_WRONLY);
  const std::string self = "/proc/self/fd/" + std::to_string(unnamed.get());
  if (write_all(unnamed.get(), pieces) && fsync(unnamed.get()) == 0 &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
#endif
  const Descriptor named(path, O_CREAT | O_EXCL | O_WRONLY);
  return write_all(named.get(), pieces) && fsync(named.get()) == 0;
}

bool names_descriptor(const std::string& path, int descriptor) {
  struct stat named {};
  struct stat opened {};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// Unlike realpath, it follows a link to a file that does not exist yet. The links have no loop.
std::string behind_links(std::filesystem::path path) {
  while (std::filesystem::is_symlink(path)) {
    path = path.parent_path() / std::filesystem::read_symlink(path);
  }
  return path;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail("cannot read", path, errno);
  if (S_ISDIR(status.st_mode)) fail("cannot read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) throw BadInput("cannot read " + path + ": not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) fail("cannot read", path, errno);
  mapping_.reset(data, [size](void* start) { munmap(start, size); });
  bytes_ = {static_cast<const char*>(data), size};
}

bool is_same_file(const std::string& one, const std::string& other) {
  std::error_code missing;
  return std::filesystem::equivalent(one, other, missing);
}

bool is_standard_output(const std::string& path) { return names_descriptor(path, STDOUT_FILENO); }

void replace_file(const std::string& path, const Pieces& pieces) {
  // Whoever opened these reads what is written to them, not what a new file of that name holds.
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    if (!names_descriptor(path, descriptor)) continue;
    if (!write_all(descriptor, pieces)) fail("cannot write", path, errno);
    return;
  }
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail("cannot write", path, errno);
  if (exists && (!S_ISREG(old.st_mode) || old.st_nlink == 0)) {  // it has no name to take over
    if (!write_all(Descriptor(path, O_WRONLY | O_TRUNC).get(), pieces))
      fail("cannot write", path, errno);
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) fail("cannot write", path, errno);
  const std::string target = behind_links(path);
  // The time tells apart processes with one id in containers that share the directory.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string staged =
      directory_of(target) + ".gdnkit-" + std::to_string(getpid()) + "-" + std::to_string(now);

  const auto handler = std::signal(SIGXFSZ, SIG_IGN);  // a size limit is then an ordinary error
  const bool done = create_whole(staged, pieces) &&
                    (!exists || chmod(staged.c_str(), old.st_mode & 0777) == 0) &&
                    std::rename(staged.c_str(), target.c_str()) == 0;
  const int error = errno;
  std::signal(SIGXFSZ, handler);
  if (done) return;
  unlink(staged.c_str());
  fail("cannot write", path, error);
}

}  // namespace harness
