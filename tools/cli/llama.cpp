// gdnkit llama: runs a program with the preload library, and says if that had no effect.
#include "cli/commands.hpp"
#include "harness/bad_input.hpp"

#ifdef __linux__

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "cli/child.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;

fs::path find_preload() {
  constexpr const char* kName = "libgdnkit_ggml_preload.so";
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  fs::path installed = (here / GDNKIT_BINDIR_TO_LIBDIR / kName).lexically_normal();
  fs::path built = here.parent_path() / "lib" / kName;
  if (fs::exists(installed)) return installed;
  if (fs::exists(built)) return built;
  throw harness::BadInput("the preload library is missing: expected " + installed.string() +
                          (built == installed ? "" : " or " + built.string()));
}

// It goes through this process, so it also serves programs that close what they inherit.
std::string path_of_descriptor(int descriptor, const std::string& what) {
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), what);
  return fs::canonical("/proc/self") / "fd" / std::to_string(descriptor);
}

void add_to_ld_preload(std::string library) {
  // The loader splits the list at spaces and colons, expands $LIB, and has no way to quote.
  if (library.find_first_of(" :$") != std::string::npos) {
    library = path_of_descriptor(open(library.c_str(), O_RDONLY | O_CLOEXEC), library);
  }
  // Ours goes last, since sanitizers and allocators have to come first.
  const char* present = std::getenv("LD_PRELOAD");
  if (present != nullptr && *present != '\0') library = present + (":" + library);
  setenv("LD_PRELOAD", library.c_str(), 1);
}

}  // namespace

int llama(const Arguments& arguments) {
  if (arguments.command.empty()) {
    throw harness::BadInput("expected a COMMAND, as in: gdnkit llama llama-cli -m model.gguf");
  }
  add_to_ld_preload(find_preload());
  if (!arguments.precision.empty()) setenv("GDNKIT_GGML_PRECISION", arguments.precision.c_str(), 1);
  const int receipt = memfd_create("gdnkit-receipt", MFD_CLOEXEC);
  setenv("GDNKIT_GGML_RECEIPT", path_of_descriptor(receipt, "memfd_create").c_str(), 1);

  const int wait_status = run_child(arguments.command);
  if (lseek(receipt, 0, SEEK_END) == 0) {
    const char* causes =
        ": the model has no Gated DeltaNet layers, the program links ggml statically, or the "
        "reason is printed above";
    std::fprintf(stderr, "gdnkit: never took effect%s\n", wait_status == 0 ? causes : "");
  }
  return end_like_child(wait_status);
}

}  // namespace cli

#else

int cli::llama(const Arguments& /*arguments*/) {
  throw harness::BadInput("llama needs Linux, the only system that has the preload library");
}

#endif
