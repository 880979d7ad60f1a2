// Compiled once for each library, since the one for the project's tools adds the emulator.
#include "api/registry.hpp"

#include <cstring>

#include "api/error.hpp"

namespace gdn {
namespace {

using KernelList = std::span<const Kernel> (*)();

constexpr KernelList kLists[] = {
    cpu_kernels,  //
    reference_kernels,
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

}  // namespace

int kernel_count() {
  size_t count = 0;
  for (const KernelList list : kLists) count += list().size();
  return static_cast<int>(count);
}

const Kernel& kernel_at(int index) {
  size_t rest = index;
  const KernelList* list = kLists;
  for (; rest >= (*list)().size(); ++list) rest -= (*list)().size();
  return (*list)()[rest];
}

bool find_kernel(const char* argument, const char* name, const Kernel*& kernel) {
  kernel = nullptr;
  if (name == nullptr || name[0] == '\0') return true;
  for (int index = 0; index < kernel_count(); ++index) {
    if (std::strcmp(kernel_at(index).name, name) == 0) {
      kernel = &kernel_at(index);
      return true;
    }
  }
  Message message = Message::start();
  message << argument << ": found \"" << name << "\", expected one of ";
  for (int index = 0; index < kernel_count(); ++index) {
    message << (index > 0 ? ", " : "") << kernel_at(index).name;
  }
  return false;
}

}  // namespace gdn
