// A GPU's memory and stream. CUDA and HIP differ only in a prefix, so this is compiled for each.
#include <gdnkit/gdn.hpp>

#include "harness/device.hpp"

#if defined(GDNKIT_HARNESS_HIP)
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#elif defined(GDNKIT_HARNESS_CUDA)
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#endif

#ifdef GPU
namespace harness {
namespace {

void check(GPU(Error_t) error) {
  if (error != GPU(Success)) throw gdnkit::Error(GDN_DEVICE_ERROR, GPU(GetErrorString)(error));
}

class Gpu final : public Device {
 public:
  // The stream is left to the runtime, which may be gone before static objects are.
  Gpu() { check(GPU(StreamCreateWithFlags)(&stream_, GPU(StreamNonBlocking))); }

  Memory allocate(size_t bytes, Guard /*guard*/) override {
    void* memory = nullptr;
    check(GPU(Malloc)(&memory, bytes > 0 ? bytes : 1));
    return {static_cast<std::byte*>(memory),
            [](std::byte* start) { static_cast<void>(GPU(Free)(start)); }};
  }

  void upload(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyHostToDevice));
    synchronize();
  }

  void download(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyDeviceToHost));
    synchronize();
  }

  void copy(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyDeviceToDevice));
  }

  void synchronize() override { check(GPU(StreamSynchronize)(stream_)); }
  void* stream() override { return stream_; }

  Work capture(const Work& work) override {
    check(GPU(StreamBeginCapture)(stream_, GPU(StreamCaptureModeGlobal)));
    GPU(Graph_t) graph = nullptr;
    try {
      work();
    } catch (...) {
      static_cast<void>(GPU(StreamEndCapture)(stream_, &graph));
      throw;
    }
    check(GPU(StreamEndCapture)(stream_, &graph));
    GPU(GraphExec_t) executable = nullptr;
    check(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
    check(GPU(GraphDestroy)(graph));
    const std::shared_ptr<std::remove_pointer_t<GPU(GraphExec_t)>> owned(
        executable, [](GPU(GraphExec_t) done) { static_cast<void>(GPU(GraphExecDestroy)(done)); });
    return [this, owned] { check(GPU(GraphLaunch)(owned.get(), stream_)); };
  }

 private:
  void transfer(void* to, const void* from, size_t bytes, GPU(MemcpyKind) kind) {
    if (bytes > 0) check(GPU(MemcpyAsync)(to, from, bytes, kind, stream_));
  }

  GPU(Stream_t) stream_ = nullptr;
};

}  // namespace

Device& GPU(_device)() {
  static Gpu gpu;
  return gpu;
}

}  // namespace harness
#endif
