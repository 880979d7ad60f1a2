#include "harness/runner/device.hpp"

#include <algorithm>
#include <gdnkit/gdn.hpp>
#include <new>

#ifdef GDNKIT_HARNESS_EMULATOR
#include "gpu/emulator/machine.hpp"
#endif

namespace harness {
namespace {

constexpr std::align_val_t kAlignment{256};

Memory allocate_guarded(size_t bytes, Guard guard) {
  const size_t page = page_bytes();
  const size_t usable = (bytes + page - 1) / page * page;
  const Memory whole = reserve_pages(usable + 2 * page);
  std::byte* first = whole.get() + page;
  if (usable != 0) open_pages(first, usable);
  return {whole, guard == Guard::kAfter ? first + usable - bytes : first};
}

int64_t emulated_launches() {
#ifdef GDNKIT_HARNESS_EMULATOR
  return gdn::gpu::emulator::launch_count();
#else
  return 0;
#endif
}

class Host final : public Device {
 public:
  Memory allocate(size_t bytes, Guard guard) override {
    if (guard != Guard::kNone) return allocate_guarded(bytes, guard);
    return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
            [](std::byte* start) { operator delete(start, kAlignment); }};
  }
  void upload(void* to, const void* from, size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }
  void download(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void synchronize() override {}
  void* stream() override { return nullptr; }
  int64_t count_launches(const Work& work) override {
    const int64_t before = emulated_launches();
    work();
    return emulated_launches() - before;
  }
};

}  // namespace

Device& device_for(gdn_device device) {
  static Host host;
  if (device == GDN_DEVICE_CPU || device == GDN_DEVICE_EMULATOR) return host;
#ifdef GDNKIT_HARNESS_CUDA
  if (device == GDN_DEVICE_CUDA) return cuda_device();
#endif
#ifdef GDNKIT_HARNESS_HIP
  if (device == GDN_DEVICE_HIP) return hip_device();
#endif
  throw gdnkit::Error(GDN_UNAVAILABLE,
                      std::string("device ") + device_name(device) + " is not in this build");
}

const char* device_name(gdn_device device) {
  static const char* const kNames[] = {"cpu", "cuda", "hip", "emulator"};
  return kNames[device];
}

}  // namespace harness
