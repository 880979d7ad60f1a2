// Compiled once for each library, since the one for the project's tools adds the emulator.
#include "api/registry.hpp"

#include <array>
#include <cstring>

#include "api/error.hpp"

namespace gdn {
namespace {

using KernelList = std::span<const Kernel> (*)();

constexpr KernelList kLists[] = {
    cpu_kernels,  //
    reference_kernels,
#ifdef GDN_WITH_CPU_MODELS
    cpu_model_kernels,
#endif
#ifdef GDN_WITH_CUDA
    cuda_kernels,
#endif
#ifdef GDN_WITH_HIP
    hip_kernels,
#endif
#ifdef GDN_WITH_EMULATOR
    emulator_kernels,
#endif
};

struct Registry {
  Registry() {
    for (const KernelList list : kLists) {
      for (const Kernel& kernel : list()) kernels.at(count++) = kernel;
    }
  }

  std::array<Kernel, 64> kernels = {};
  size_t count = 0;
};

}  // namespace

std::span<const Kernel> all_kernels() {
  static const Registry registry;
  return {registry.kernels.data(), registry.count};
}

bool find_kernel(const char* argument, const char* name, const Kernel*& kernel) {
  kernel = nullptr;
  if (name == nullptr || name[0] == '\0') return true;
  for (const Kernel& each : all_kernels()) {
    if (std::strcmp(each.name, name) == 0) {
      kernel = &each;
      return true;
    }
  }
  Message message = Message::start();
  message << argument << ": found \"" << name << "\", expected one of ";
  for (const Kernel& each : all_kernels()) {
    message << (&each != all_kernels().data() ? ", " : "") << each.name;
  }
  return false;
}

}  // namespace gdn
