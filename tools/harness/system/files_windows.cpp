// Paths are UTF-8, which utf8.manifest makes the code page of the programs.
#include <windows.h>

#include <algorithm>
#include <system_error>

#include "harness/system/files.hpp"

namespace harness {
namespace {

using Pieces = std::vector<std::string_view>;

class Handle {
 public:
  explicit Handle(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  Handle(const std::string& path, DWORD access, DWORD disposition)
      : Handle(CreateFileA(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE, nullptr,
                           disposition, FILE_ATTRIBUTE_NORMAL, nullptr)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    const DWORD error = GetLastError();
    if (handle_ != nullptr) CloseHandle(handle_);
    SetLastError(error);
  }
  [[nodiscard]] HANDLE get() const { return handle_; }

 private:
  HANDLE handle_;
};

[[noreturn]] void fail(const char* verb, const std::string& path, DWORD error) {
  const DWORD attributes = GetFileAttributesA(path.c_str());
  const bool is_directory =
      attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  throw BadInput(verb + (" " + path) + ": " +
                 (is_directory ? "Is a directory"  // where Windows says that access is denied
                               : std::system_category().message(static_cast<int>(error))));
}

bool write_all(HANDLE file, const Pieces& pieces) {
  for (std::string_view rest : pieces) {
    for (DWORD written = 0; !rest.empty(); rest.remove_prefix(written)) {
      const auto most = static_cast<DWORD>(std::min<size_t>(rest.size(), 1 << 30));
      if (WriteFile(file, rest.data(), most, &written, nullptr) == 0) return false;
    }
  }
  return true;
}

bool create_whole(const std::string& path, const Pieces& pieces) {
  const Handle file(path, GENERIC_WRITE, CREATE_NEW);
  return file.get() != nullptr && write_all(file.get(), pieces) &&
         FlushFileBuffers(file.get()) != 0;
}

// Some file systems cannot tell.
std::string behind_links(HANDLE file, const std::string& path) {
  std::string target(3 * 32768, '\0');  // the longest path, in UTF-8
  target.resize(GetFinalPathNameByHandleA(file, target.data(), static_cast<DWORD>(target.size()),
                                          FILE_NAME_OPENED));
  return target.empty() ? path : target;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const Handle file(path, GENERIC_READ, OPEN_EXISTING);
  if (file.get() == nullptr) fail("cannot read", path, GetLastError());
  LARGE_INTEGER size{};
  if (GetFileType(file.get()) != FILE_TYPE_DISK || GetFileSizeEx(file.get(), &size) == 0) {
    throw BadInput("cannot read " + path + ": not a regular file");
  }
  if (size.QuadPart == 0) return;
  const Handle section(CreateFileMappingA(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* data = section.get() ? MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (data == nullptr) fail("cannot read", path, GetLastError());
  mapping_.reset(data, UnmapViewOfFile);
  bytes_ = {static_cast<const char*>(data), static_cast<size_t>(size.QuadPart)};
}

// MinGW's std::filesystem::equivalent tells a relative path from an absolute one.
bool is_same_file(const std::string& one, const std::string& other) {
  if (other.starts_with(R"(\\.\)")) return false;  // opening a pipe would use it up
  const Handle first(one, 0, OPEN_EXISTING), second(other, 0, OPEN_EXISTING);
  BY_HANDLE_FILE_INFORMATION a{}, b{};
  return GetFileInformationByHandle(first.get(), &a) != 0 &&
         GetFileInformationByHandle(second.get(), &b) != 0 &&
         (a.nFileIndexHigh | a.nFileIndexLow) != 0 &&  // some network drives number no file
         a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
         a.nFileIndexLow == b.nFileIndexLow;
}

bool is_standard_output(const std::string& /*path*/) { return false; }  // no path names it

void replace_file(const std::string& path, const Pieces& pieces) {
  std::string target = path;
  if (const Handle old(path, GENERIC_WRITE, OPEN_EXISTING); old.get() == nullptr) {
    if (GetLastError() != ERROR_FILE_NOT_FOUND) fail("cannot write", path, GetLastError());
  } else if (GetFileType(old.get()) != FILE_TYPE_DISK) {
    if (!write_all(old.get(), pieces)) fail("cannot write", path, GetLastError());
    return;
  } else {
    target = behind_links(old.get(), path);
  }
  const std::string staged = target.substr(0, target.find_last_of("/\\:") + 1) + ".gdnkit-" +
                             std::to_string(GetCurrentProcessId()) + "-" +
                             std::to_string(GetTickCount64());
  if (create_whole(staged, pieces) &&
      MoveFileExA(staged.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING) != 0) {
    return;
  }
  const DWORD error = GetLastError();
  DeleteFileA(staged.c_str());
  fail("cannot write", path, error);
}

}  // namespace harness
