#include "harness/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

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

bool write_all(const Descriptor& file, const Pieces& pieces) {
  if (file.get() < 0) return false;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(file.get(), rest.data(), rest.size());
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
  if (write_all(unnamed, pieces) && fsync(unnamed.get()) == 0 &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
#endif
  const Descriptor named(path, O_CREAT | O_EXCL | O_WRONLY);
  return write_all(named, pieces) && fsync(named.get()) == 0;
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

void replace_file(const std::string& path, const Pieces& pieces) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // a pipe or a device, which must not be renamed away
    if (!write_all(Descriptor(path, O_WRONLY), pieces)) fail("cannot write", path, errno);
    return;
  }
  char resolved[PATH_MAX];
  if (exists && (access(path.c_str(), W_OK) != 0 || realpath(path.c_str(), resolved) == nullptr)) {
    fail("cannot write", path, errno);
  }
  const std::string target = exists ? resolved : path;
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
