// The memory of a device, as much of it as running a case takes. Failures throw gdnkit::Error.
#pragma once

#include <functional>

#include "harness/cases/tensor.hpp"
#include "harness/system/process.hpp"

namespace harness {

// Which end of an allocation touches an inaccessible page. A GPU may ignore it.
enum class Guard { kNone, kBefore, kAfter };

class Device {
 public:
  virtual ~Device() = default;

  // Never null. It is 256-byte aligned, except that Guard::kAfter aligns its end instead.
  virtual Memory allocate(size_t bytes, Guard guard) = 0;
  virtual size_t free_bytes() { return 0; }  // of a GPU
  // Both copies are ordered after the work on stream(), and done when they return.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  // Within the device, as work on stream(): the benchmark's measure of bandwidth.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void synchronize() = 0;
  virtual void* stream() = 0;

  // Returns something that repeats what `work` puts on stream(). A GPU records it as a graph.
  using Work = std::function<void()>;
  virtual Work capture(const Work& work) { return work; }
  // Does `work` once, and returns how many kernels it launched. A CPU launches none.
  virtual int64_t count_launches(const Work& work) = 0;
};

// The CPU and the emulator share the host's memory.
Device& device_for(gdn_device device);

// Each is defined where the build sets GDNKIT_HARNESS_CUDA or GDNKIT_HARNESS_HIP.
Device& cuda_device();
Device& hip_device();

const char* device_name(gdn_device device);  // "cpu", "cuda", "hip" or "emulator"

}  // namespace harness
